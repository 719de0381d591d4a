# The branching ratio of a rare decay, B+ -> K+ mu mu, relative to a control channel, B+ -> J/psi K+.
# The samples are made up by the task in toy_samples.py, with a branching ratio of 4.5e-7.
# For real ntuples, write `files: ntuples/{year}/*.root` in place of `task` and `parameters`.
label: Toy samples
years: [2016, 2018]
luminosity: {2016: 1.6, 2018: 2.1}
samples:
  data: {task: toy_samples.py:Ntuple, parameters: {kind: data}}
  control: {task: toy_samples.py:Ntuple, parameters: {kind: data}, blind: false}
  mc:
    task: toy_samples.py:Ntuple
    parameters: {kind: rare}
    weight: kinematic_weight          # corrects the simulation, so it stands above and below in the efficiency
    efficiency_weight: pid_efficiency # stands for the cut on K_ProbNNk, which only the data get
    generated: {2016: 40000, 2018: 40000}
  control_mc:
    task: toy_samples.py:Ntuple
    parameters: {kind: control}
    simulation: true
    weight: kinematic_weight
    efficiency_weight: pid_efficiency
    generated: {2016: 40000, 2018: 40000}
  misid: {task: toy_samples.py:Ntuple, parameters: {kind: misid}, simulation: true}

columns:
  kinematic_weight: {python: mine.py:reweight, inputs: [B_PT]}
define:
  is_jpsi: 8 < q2 < 11

truth_match: B_BKGCAT == 0
preselection: B_PT > 2500
selection:
  data: [K_ProbNNk > 0.3, "!is_jpsi"]
  mc: "!is_jpsi"
  control: [K_ProbNNk > 0.3, is_jpsi]
  control_mc: is_jpsi
candidates: random

signal_window: [5200, 5350]
blind: false                          # with true, the window is hidden in `data` but not in `control`

fit:
  observable: B_M
  range: [5100, 5700]
  log_scale: true
  categories:
    rare: {sample: data, components: [kmumu, combinatorial]}
    control: {sample: control, components: [jpsik, jpsipi, combinatorial]}
  components:
    # The control channel measures the peak's place and width for both.
    kmumu:
      shape: crystal_ball
      from: mc
      mean: jpsik_mean
      sigma: jpsik_sigma
      yield: BR / BR_control * jpsik_yield * mc_efficiency / control_mc_efficiency
    jpsik: {shape: crystal_ball, from: control_mc}
    jpsipi: {template: misid, yield: misid_share * jpsik_yield}
    combinatorial: {shape: exponential}
  split: [combinatorial_slope]
  parameters:
    BR: {start: 3e-7}
    BR_control: {constraint: [6.08e-5, 0.12e-5]}
    misid_share: {constraint: [0.010, 0.002]}
  derived:
    ratio: BR / BR_control
  limit: {parameter: BR, level: 0.95}
  toys: {number: 100, per_task: 50}   # quick, but judge the coverage from 1,000 or more

spectra: {B_PT: {range: [2500, 17500], bins: 6}}
axes: {B_M: $m(K^+\mu^+\mu^-)$, B_PT: '$p_\mathrm{T}(B^+)$'}
units: {B_M: MeV, B_PT: MeV}
labels:                               # for the plots and the LaTeX table
  kmumu: $B^+ \to K^+\mu^+\mu^-$
  jpsik: $B^+ \to J/\psi K^+$
  jpsipi: $B^+ \to J/\psi \pi^+$
  BR: $\mathcal{B}$

variations:
  straight: {fit: {components: {combinatorial: {shape: chebyshev, order: 1}}, split: [combinatorial]}}
  curved: {fit: {components: {combinatorial: {shape: chebyshev, order: 2}}, split: [combinatorial]}}
  unweighted: {samples: {mc: {weight: 1}, control_mc: {weight: 1}}}
systematics:                          # each source counts with its largest shift
  background_shape: [straight, curved]
  kinematics: [unweighted]
