# Generated from src/slackwater/api by `make crds`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- reclamationpolicies.yaml
- flashjobs.yaml
- reclamationconfigs.yaml
- nodeledgers.yaml
- workloadhistories.yaml
- flashjoblogs.yaml
