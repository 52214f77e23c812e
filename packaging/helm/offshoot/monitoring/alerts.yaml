groups:
  - name: offshoot
    rules:
      - alert: OffshootNoGateway
        expr: absent(offshoot_nodes)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway answers. With a store, sandboxes that have `restart` stand still.
      - alert: OffshootNoReadyNode
        expr: max by (namespace) (offshoot_nodes{status="ready"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No node takes new sandboxes.
      - alert: OffshootNodeLost
        expr: max by (namespace) (offshoot_nodes{status="lost"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A node is lost. `offshoot nodes` says which, and why.
      - alert: OffshootMemoryLow
        expr: >-
          sum by (namespace) (max by (namespace, node) (offshoot_node_available_memory_mib))
          / sum by (namespace) (max by (namespace, node) (offshoot_node_memory_mib)) < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Under a tenth of the nodes' memory is free, so a drain may find no room.
      - alert: OffshootSandboxesFailing
        expr: sum by (namespace, node) (increase(offshoot_sandbox_failures_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: Many guests of node {{ $labels.node }} have ended by themselves.
      - alert: OffshootRequestsFailing
        expr: >-
          sum by (namespace, node) (rate(offshoot_http_requests_total{status=~"5.."}[5m]))
          / sum by (namespace, node) (rate(offshoot_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} fails or refuses more than 5% of its requests.
      - alert: OffshootUpkeepFailing
        expr: sum by (namespace, work) (increase(offshoot_upkeep_failures_total[5m])) > 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The upkeep `{{ $labels.work }}` keeps failing, so the store may be behind. A gateway's log says why.
