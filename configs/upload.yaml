# How long can an upload take? A model in the PRISM language; it needs the extra `prism`.
model: {kind: prism, path: upload.nm, constants: {N: 20}, reward: time, until: delivered}
objective: minimize
gamma: 1
side: upper
