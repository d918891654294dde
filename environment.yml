name: tilescope
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch-cpu
  - numpy<2.4  # Triton 3.6's interpreter, the benchmark's peer, fails on 2.4
  - pip
  - pip:
      - triton==3.6.0
