apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../manifests
  - volume.yaml
components:
  - ../../../manifests/components/gpu
  - ../../../manifests/components/cdi
  - ../../../manifests/components/shared-volume
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: slackwater-agent, namespace: slackwater-system}
      spec:
        template:
          spec:
            containers:
              - name: agent
                env:
                  - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
