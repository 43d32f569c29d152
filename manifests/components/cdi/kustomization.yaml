# For gpu.cdi. Where a runtime heeds CDI annotations, any pod could take any card with one.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - annotations.yaml
