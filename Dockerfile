# docker buildx build --platform linux/amd64,linux/arm64 .
#
# Every command runs on the builder's own platform, and compiles for the target's. Nothing is emulated.

FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY release/in-image /
RUN bash /in-image prepare "$TARGETARCH"
COPY . .
# The caches outlast this layer, so a change to the source compiles only Berth again.
RUN --mount=type=cache,id=berth-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=berth-target,target=/src/target,sharing=locked \
    bash /in-image build "$TARGETARCH"

# The binary, the libraries that it loads and their licences: no shell and no package manager.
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
