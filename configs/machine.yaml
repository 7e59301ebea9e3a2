# A model of your own: a machine that wears out. What profit can be promised over 104 weeks?
model: {kind: table, path: machine.csv}
start: good
gamma: 0.995
horizon: 104
side: lower
