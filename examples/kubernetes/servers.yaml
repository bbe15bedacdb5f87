# SPDX-License-Identifier: GPL-2.0-only OR MIT
# The example server behind qlb. See docs/discovery.md for the commands that make its three Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: web
---
# Headless: the balancer sends straight to the pods, and wants only their EndpointSlices.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: web
spec:
  clusterIP: None
  selector: {app: web}
  ports:
    - {name: quic, protocol: UDP, port: 8443}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: web
spec:
  replicas: 2
  # Time for the balancers to check a new pod before an old one leaves.
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      automountServiceAccountToken: false
      # The preStop, and then the server's own 10 s from GOAWAY to exit.
      terminationGracePeriodSeconds: 330
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          # Your own image, whose entry point is examples/h3-server.
          image: registry.example/h3-server
          args:
            - --listen=0.0.0.0:8443
            - --name=$(POD_NAME)
            - --cert=/etc/tls/tls.crt
            - --key=/etc/tls/tls.key
            - --server-id-length=4
            - --nonce-length=12
            - --key-file=/etc/qlb/web-0.key
            - --server-id=from-address:$(POD_IP)
            # With one key for all pods, any of them can reset a client whose own pod has gone.
            - --reset-key-file=/etc/reset/reset.key
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: quic, protocol: UDP, containerPort: 8443}
          # A terminating pod is drained, and serves its connections until this ends.
          # Nothing else limits that drain, so make it as long as your connections need.
          lifecycle:
            preStop:
              sleep: {seconds: 310}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cid-key, mountPath: /etc/qlb, readOnly: true}
            - {name: reset-key, mountPath: /etc/reset, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
      volumes:
        - name: cid-key
          secret: {secretName: web-cid-key, defaultMode: 0440}
        - name: reset-key
          secret: {secretName: web-reset-key, defaultMode: 0440}
        - name: tls
          secret: {secretName: web-tls, defaultMode: 0440}
