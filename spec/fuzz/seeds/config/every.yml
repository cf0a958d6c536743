a: &a {b: 5e-4, "c": [0x1f, ~, yes, !!int '3']}
d:
  <<: [*a]
  e: |
    text
  f:
    - *a
