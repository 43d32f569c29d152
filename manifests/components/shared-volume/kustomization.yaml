# For checkpoints.store: Volume. First create the ReadWriteMany claim slackwater-checkpoints in
# slackwater-system: no agent starts without it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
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
                volumeMounts:
                  - {name: store, mountPath: /var/lib/slackwater-store}
            volumes:
              - name: store
                persistentVolumeClaim: {claimName: slackwater-checkpoints}
