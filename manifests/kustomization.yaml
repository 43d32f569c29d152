apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crds
  - namespace.yaml
  - operator-rbac.yaml
  - operator.yaml
  - agent-rbac.yaml
  - agent.yaml
  - tenant-rbac.yaml
