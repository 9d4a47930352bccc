# Keys at the top are defaults. Every key is optional.
headroom: 5%
absentPodHold: 30m

classes:
  local-ssd:
    headroom: 10Gi
    strategy: pack
  mirrored:
    multiplier: 2
