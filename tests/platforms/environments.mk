# The software that `make platforms` runs on. A part that cannot be made here is missing, and its tests skip.
PLATFORMS = $(CURDIR)/.cache/platforms
CONDA = micromamba create --quiet --yes --channel conda-forge --prefix
UV = "$(BIN)/uv" pip install --quiet
ENVIRONMENTS = $(patsubst %,$(PLATFORMS)/%/is-complete,openmpi mpich apptainer intel-mpi windows debian-13)

$(PLATFORMS)/%/is-complete: | .venv/has-test
	-$(MAKE_$*) && touch $@

MAKE_openmpi = $(CONDA) $(@D) "openmpi>=5"
MAKE_mpich = $(CONDA) $(@D) "mpich>=5"
MAKE_apptainer = $(CONDA) $(@D) apptainer
MAKE_intel-mpi = "$(BIN)/uv" venv --quiet --clear $(@D) && $(UV) --python $(@D) impi-rt
MAKE_windows = command -v wine && $(CONDA) $(@D) --platform win-64 python=3.11 && \
	$(UV) --python "$(BIN)/python" --python-version 3.11 --python-platform x86_64-pc-windows-msvc \
	--target $(@D)/Lib/site-packages torch==2.6.0 numpy lightning
MAKE_debian-13 = debootstrap --variant=minbase \
	--include=python3-torch,python3-numpy,python3-h5py,python3-psutil,python3-dm-tree,openmpi-bin trixie $(@D)
