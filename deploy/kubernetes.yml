# Three instances with both apps each. A StatefulSet gives each pod a stable name, so that after a
# restart it takes its partitions back at once. Build the image from the Dockerfile, and make the
# Secret first: kubectl create secret generic stock-kafka --from-file=client.properties
apiVersion: v1
kind: Service
metadata:
  name: stock-siding
spec:
  clusterIP: None
  selector: { app: stock-siding }
  ports:
    - { name: metrics, port: 9464 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stock-siding
spec:
  serviceName: stock-siding
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: stock-siding }
  template:
    metadata:
      labels: { app: stock-siding }
    spec:
      terminationGracePeriodSeconds: 15
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: siding
          image: siding:0.2.0
          args:
            - run
            - --pattern=ordered-redirect
            - --group=stock
            - --source=orders
            - --target=stock-levels
            - --handler=http://stock:8080/orders
            - --properties-file=/etc/kafka/client.properties
            - --listen=0.0.0.0:9464
            - --log-format=json
          env:
            - name: SIDING_INSTANCE_ID
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: metrics, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /livez, port: metrics }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 768Mi }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
          volumeMounts:
            - { name: kafka, mountPath: /etc/kafka, readOnly: true }
            # The retry app keeps the content of parked events here.
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: kafka
          secret: { secretName: stock-kafka }
        - name: scratch
          emptyDir: {}
