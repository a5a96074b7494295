apiVersion: 1
providers:
  - {name: rankline, type: file, options: {path: /var/lib/rankline}}
