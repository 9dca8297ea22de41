PYTHON ?= python3
BIN = $(CURDIR)/.venv/bin
PIP = "$(BIN)/python" -m pip --quiet --disable-pip-version-check
MEASURE = PYTHONPATH=tests "$(BIN)/python" -m measure
RELEASES = $(addprefix .cache/returnn/,$(shell cat tests/releases.txt))
# The tests start hundreds of interpreters, and the benchmark should not time the compiler.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs matrix versions slice bench

demo: .venv/has-returnn
	$(MEASURE).demo

# For one file or marker: make test ARGS="-m gpu"
test: .venv/has-test $(RELEASES) .cache/wheels
	"$(BIN)/python" -m pytest -n 3 $(ARGS)

lint: .venv/has-test
	"$(BIN)/ruff" check . && "$(BIN)/ruff" format --check . && "$(BIN)/mypy"

# The tables of the manual that come from the code.
docs: .venv/has-returnn
	$(MEASURE).manual

# The sessions of noxfile.py. With pyenv, all of its Pythons are made visible.
matrix versions slice: .venv/has-test $(RELEASES)
	PYENV_VERSION="$$(pyenv versions --bare 2>/dev/null | paste -sd:)" PATH="$(BIN):$$PATH" \
		"$(BIN)/nox" --tags $@ $(ARGS)

bench: .venv/has-test $(RELEASES)
	$(MEASURE).benchmark $(ARGS)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/has-returnn: .venv/pyvenv.cfg setup.py tests/constraints.txt tests/tools.txt
	$(PIP) install --upgrade pip
	$(PIP) install -c tests/constraints.txt -e ".[returnn]"
	touch $@

.venv/has-test: .venv/has-returnn
	$(PIP) install -c tests/constraints.txt -e ".[returnn,test]"
	touch $@

.cache/returnn/%: | .venv/has-returnn
	$(PIP) install --no-deps --upgrade --target $@.part returnn==$*
	mv $@.part $@

# So that the packaging tests can build without an index.
.cache/wheels: | .venv/has-returnn
	$(PIP) download --dest $@.part setuptools wheel
	mv $@.part $@
