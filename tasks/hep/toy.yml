# A toy measurement of a B decay. To analyse real ntuples, put their paths in place of `toy`:
#   data: ntuples/data/{year}/{polarity}/*.root
tree: DecayTree
years: [2012, 2018]
samples:
  data: toy
  mc:
    files: toy
    truth_match: B_BKGCAT == 0
    weight: pid_weight
toy: {seed: 1, files: 3, signal: 600, background: 20000, simulation: 4000}   # events in each file

preselection: B_PT > 2000 && B_IPCHI2 < 25
selection:
  2012: [trigger, K_ProbNNk > 0.15]
  2018: [trigger, K_ProbNNk > 0.2]
define:
  mass: B_M
  log_pt: log10(B_PT)
  log_ipchi2: log10(B_IPCHI2)
  log_fdchi2: log10(B_FDCHI2)
keep: [nTracks]
event_id: [runNumber, eventNumber]
candidates: random                  # or all, or {highest: network_score}

signal_window: [5180, 5360]
blind: false

network:
  features: [log_pt, log_ipchi2, log_fdchi2, B_VCHI2]
  sidebands: [[5000, 5120], [5400, 5700]]
  folds: 3
  cut: {figure_of_merit: significance, expected_signal: 2500}

fit:
  observable: mass
  range: [5000, 5700]
  bins: 70
  signal: {shape: crystal_ball}
  background: {shape: exponential}

axes:
  mass: $m(K^+\mu^+\mu^-)$ [MeV]
  log_pt: $\log_{10}(p_\mathrm{T}\,/\,\mathrm{MeV})$
  log_ipchi2: $\log_{10}\chi^2_\mathrm{IP}$
  log_fdchi2: $\log_{10}\chi^2_\mathrm{FD}$
  B_VCHI2: $\chi^2_\mathrm{vertex}$

scan:                               # for NetworkScan
  lipschitz: [3, 10, 30]
  robust: true
  monotonic: true
  increasing: [log_pt, log_fdchi2]
  decreasing: [B_VCHI2]

# variations:
#   tighter_pid: {selection: [trigger, K_ProbNNk > 0.4]}
#   polynomial: {fit: {background: {shape: chebyshev, order: 2}}}
