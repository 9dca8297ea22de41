PYTHON ?= python3
BIN = $(CURDIR)/.venv/bin
PIP = "$(BIN)/python" -m pip --quiet --disable-pip-version-check
SCRIPTS = PYTHONPATH=tests "$(BIN)/python" -m scripts
RELEASES = $(patsubst %,.cache/returnn/%/rnn.py,$(shell cat tests/releases.txt))
# The tests start hundreds of interpreters, and the benchmark should not time the compiler.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs matrix versions slice bench platforms

demo: .venv/has-returnn
	$(SCRIPTS).demo

# For one file or marker: make test ARGS="-m cluster". With COLD=1 every process is a new interpreter.
test: .venv/has-test $(RELEASES) .cache/wheels
	$(SCRIPTS).compile_returnn
	"$(BIN)/python" -m pytest -n 5 --maxschedchunk 1 $(ARGS)

lint: .venv/has-test
	"$(BIN)/ruff" check . && "$(BIN)/ruff" format --check . && "$(BIN)/mypy"

# The tables of the manual that come from the code.
docs: .venv/has-returnn
	$(SCRIPTS).manual

# The sessions of noxfile.py. With pyenv, all of its Pythons are made visible.
matrix versions slice: .venv/has-test $(RELEASES)
	PYENV_VERSION="$$(pyenv versions --bare 2>/dev/null | paste -sd:)" PATH="$(BIN):$$PATH" \
		"$(BIN)/nox" --tags $@ $(ARGS)

bench: .venv/has-test $(RELEASES)
	$(SCRIPTS).benchmark $(ARGS)

include tests/platforms/environments.mk
platforms: .venv/has-test $(RELEASES) $(ENVIRONMENTS)
	"$(BIN)/python" -m pytest -n 2 --dist loadfile -m platform $(ARGS)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/has-returnn: .venv/pyvenv.cfg setup.py tests/constraints.txt tests/tools.txt
	$(PIP) install --upgrade pip
	$(PIP) install -c tests/constraints.txt -e ".[returnn]"
	touch $@

.venv/has-test: .venv/has-returnn
	$(PIP) install -c tests/constraints.txt -e ".[returnn,test]"
	touch $@

# The source archive, as a wheel lacks rnn.py and the tools. pip reads its metadata with the setuptools of .venv.
.cache/returnn/%/rnn.py: | .venv/has-test
	$(PIP) download --no-deps --no-binary returnn --no-build-isolation --dest $(@D).part returnn==$*
	tar -xzf $(@D).part/returnn-$*.tar.gz -C $(@D).part
	rm -rf $(@D) && mv $(@D).part/returnn-$* $(@D) && rm -r $(@D).part
	"$(BIN)/python" -W ignore -m compileall -qq $(@D)/returnn

# So that the packaging tests can build without an index.
.cache/wheels: | .venv/has-returnn
	$(PIP) download --dest $@.part setuptools wheel
	mv $@.part $@
