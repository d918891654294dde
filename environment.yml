# conda env create -f environment.yml && conda activate tilescope
name: tilescope
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch-cpu
  - numpy<2.4  # Triton 3.6's interpreter, the benchmark's peer, fails on 2.4
  - biome=2  # lints the script of the live heatmaps
  - pip
  - pip:
      - triton==3.6.0
      # This clone, with what pyproject.toml lists for it: JupyterLab, papermill, matplotlib, pandas, DeepSpeed and more.
      - -e .[notebooks]
