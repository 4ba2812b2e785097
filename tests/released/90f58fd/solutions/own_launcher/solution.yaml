problem: scaled
devices: [cuda]
requires: [cuda.bindings]
