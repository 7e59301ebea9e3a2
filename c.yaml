model: {kind: prism, path: m.pm, constants: {N: 3}, until: x=N}
gamma: 1
