# A cohort model whose death rates rise with age. All of its numbers are invented.
name: cohort
model:
  kind: table
  path: cohort.csv
  # A state's rows hold from their age until its next listed one. For QALYs, use `reward: qaly`.
  columns: {step: age, reward: cost}
  first_step: 50         # the age at which a run begins
  terminal: [dead]
start: well
discount_rate: 3%
horizon: 50
objective: minimize
# copies: 500            # the total over so many independent patients
label: lifetime cost
unit: EUR
