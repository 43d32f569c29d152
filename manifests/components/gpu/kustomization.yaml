# Gives the agent NVIDIA's driver libraries and a view of every card, and adds the webhook that injects the
# guard. Where NVIDIA's runtime is not the node's default, also set runtimeClassName on the DaemonSet.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - webhook.yaml
patches:
  - target: {kind: Deployment, name: slackwater-operator}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --webhook-port=9443}
      - {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: webhook, containerPort: 9443}}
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
                  - {name: NVIDIA_VISIBLE_DEVICES, value: all}
                  - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
                volumeMounts:
                  - {name: device-plugins, mountPath: /host/device-plugins, readOnly: true}
            volumes:
              - name: device-plugins  # where the kubelet records who has which card
                hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
