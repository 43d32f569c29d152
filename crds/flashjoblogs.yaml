# Generated from src/slackwater/api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: flashjoblogs.slackwater.dev
spec:
  group: slackwater.dev
  scope: Namespaced
  names:
    kind: FlashJobLog
    plural: flashjoblogs
    singular: flashjoblog
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Pod
      type: string
      jsonPath: .spec.podName
    - name: Container
      type: string
      jsonPath: .spec.container
    - name: Node
      type: string
      jsonPath: .spec.nodeName
    - name: Bytes
      type: integer
      jsonPath: .spec.length
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: 'Internal: a piece of a flash job''s output. `slackwater logs` joins the pieces.'
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: A block of one container's log file.
            properties:
              formatVersion:
                description: The version of this format.
                type: integer
                enum:
                - 1
              nodeName:
                description: The node that ran the pod.
                type: string
              podName:
                description: The pod.
                type: string
              podUid:
                description: The pod's UID.
                maxLength: 64
                pattern: ^[0-9a-z][-0-9a-z]*$
                type: string
              container:
                description: The container.
                type: string
              file:
                description: The first timestamp in the log file, in nanoseconds. It is 0 if the container printed
                  nothing.
                minimum: 0
                type: integer
              offset:
                description: Where in the file the block begins.
                minimum: 0
                type: integer
              length:
                description: The block's size so far. The piece is written again as it grows.
                maximum: 262144
                minimum: 0
                type: integer
              follows:
                description: The file plus the offset at which the piece before ends, or 0 in the first piece. It
                  is left out after output that the agent could not store.
                minimum: 0
                type: integer
              last:
                description: The container has ended, and its output ends here.
                type: boolean
              data:
                description: The block, in the CRI log format, compressed with zlib and encoded in base64.
                maxLength: 524288
                type: string
            required:
            - nodeName
            - podName
            - podUid
            - container
            type: object
        required:
        - spec
