# Monitors the fabric from each node of a Kubernetes cluster. The first node's pod prints the
# events, and serves the metrics. Set the image, the nodes, and your device plugin's resource.
# The ranks know each other by a Secret. Make it once:
#
#   kubectl create secret generic pingpong-mesh --from-literal=key="$(head -c 24 /dev/urandom | base64)"
#
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pingpong-monitor
spec:
  selector:
    matchLabels:
      app: pingpong-monitor
  template:
    metadata:
      labels:
        app: pingpong-monitor
    spec:
      # Give this label to the nodes of PINGPONG_MESH_HOSTS.
      nodeSelector:
        pingpong-monitor: "true"
      # So that the pods see the nodes' own RoCE addresses.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: monitor
          image: your-image-with-pingpong
          # Anybody who reaches the first node can read the metrics. On IPv6, write [$(ADDRESS)].
          command: [ibv_pingpong, mesh, --monitor, --name, $(NODE), --port, "18518", --listen, "$(ADDRESS):18517"]
          env:
            # The first node's name must resolve. If it does not, add --head with its address.
            - name: PINGPONG_MESH_HOSTS
              value: gpu[01-64]
            - name: PINGPONG_MESH_KEY
              valueFrom:
                secretKeyRef:
                  name: pingpong-mesh
                  key: key
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: ADDRESS
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          securityContext:
            capabilities:
              add: [IPC_LOCK]
          resources:
            limits:
              rdma/hca: 1
