# The base for an overlay that refers to this repository. See docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
sortOptions:
  order: fifo
resources:
  - config
