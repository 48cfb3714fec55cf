  services:
    - unit: model.service
      toolkit: 13.0
      environment: {MODEL: /srv/modle}
      ready: {get: "http://127.0.0.1:30000/weights", timeout: 3s}

rollout: {canary: 1, soak: 3s, max_unavailable: 1}
