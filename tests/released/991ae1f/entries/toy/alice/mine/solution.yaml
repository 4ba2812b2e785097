author: alice
description: ''
devices:
- cpu
- cuda
problem: toy
requires: []
