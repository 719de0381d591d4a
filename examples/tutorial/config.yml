years: [2012, 2018]
files: 3
truth_matching: is_signal == 1
selection: pt > 500
