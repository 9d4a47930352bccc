# Builds for whichever platform it runs as: docker buildx build --platform linux/amd64,linux/arm64 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin berth

# The final image is the binary, the libraries that it loads and their licences: no shell and no package manager.
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
RUN install -D target/release/berth /rootfs/usr/local/bin/berth \
    && install -D -m 644 LICENSE /rootfs/usr/share/doc/berth/LICENSE \
    && install -d -m 1777 /rootfs/tmp \
    && ldd target/release/berth | grep -o '/[^ ]*' | xargs cp --parents --dereference -t /rootfs \
        /etc/ssl/certs/ca-certificates.crt /usr/share/doc/libc6/copyright /usr/share/doc/libgcc-s1/copyright

FROM scratch
LABEL org.opencontainers.image.title="Berth" \
      org.opencontainers.image.description="A kube-scheduler extender for pods whose volumes live on a node's own disks" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /rootfs /
# The user has no home folder, in which Berth would keep the certificates that it makes.
ENV XDG_STATE_HOME=/tmp
# Otherwise glibc keeps freed buffers once for each thread.
ENV MALLOC_ARENA_MAX=1
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/berth"]
CMD ["serve"]
