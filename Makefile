PYTHON ?= python3
BIN = $(CURDIR)/.venv/bin
PIP = "$(BIN)/python" -m pip --quiet --disable-pip-version-check
RELEASES = $(addprefix .cache/returnn/,$(shell cat tests/releases.txt))
# The tests start hundreds of interpreters, and the benchmark should not time the compiler.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint matrix versions slice bench

demo: .venv/has-returnn
	"$(BIN)/python" tests/demo.py

# For one file or marker: make test ARGS="-m gpu"
test: .venv/has-test $(RELEASES) .cache/wheels
	"$(BIN)/python" -m pytest -n 2 $(ARGS)

lint: .venv/has-test
	"$(BIN)/ruff" check . && "$(BIN)/ruff" format --check . && "$(BIN)/mypy"

# The sessions of noxfile.py.
matrix versions slice: .venv/has-test $(RELEASES)
	PATH="$$PATH:$(BIN)" "$(BIN)/nox" --tags $@ $(ARGS)

bench: .venv/has-test $(RELEASES)
	"$(BIN)/python" tests/benchmark.py $(ARGS)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/has-returnn: .venv/pyvenv.cfg setup.py tests/constraints.txt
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
