PYTHON ?= python3
BIN = $(CURDIR)/.venv/bin
PIP = "$(BIN)/python" -m pip --quiet --disable-pip-version-check
SCRIPTS = PYTHONPATH=tests "$(BIN)/python" -m scripts
RELEASES = $(patsubst %,.cache/returnn/%/rnn.py,$(shell cat tests/releases.txt))
FOR_TESTS = .venv/has-test $(RELEASES) .cache/wheels .cache/onnxscript
# The tests start hundreds of interpreters, and the benchmark should not time the compiler.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test coverage pythons lint docs matrix versions slice bench platforms

demo: .venv/has-returnn
	$(SCRIPTS).demo

# For one file or marker: make test ARGS="-m cluster". With COLD=1 every process is a new interpreter.
# Most of the time goes into forking and starting processes that hold torch. Huge pages shorten that.
test: export GLIBC_TUNABLES ?= glibc.malloc.hugetlb=1
test: $(FOR_TESTS)
	$(SCRIPTS).compile_returnn
	"$(BIN)/python" -m pytest -n 6 --maxschedchunk 1 $(ARGS)

# Also of the forked ranks. The copies of earlier releases would be taken for this one.
coverage: $(FOR_TESTS)
	rm -rf .cache/coverage && mkdir -p .cache/coverage
	COVERAGE_FILE="$(CURDIR)/.cache/coverage/data" COVERAGE_PROCESS_START="$(CURDIR)/pyproject.toml" \
		$(MAKE) test ARGS="-k 'not earlier_release and not huge_log' $(ARGS)"
	"$(BIN)/coverage" combine --quiet --data-file .cache/coverage/data
	"$(BIN)/coverage" report --data-file .cache/coverage/data

pythons: .venv/has-test
	$(SCRIPTS).pythons

lint: .venv/has-test
	"$(BIN)/ruff" check . && "$(BIN)/ruff" format --check . && "$(BIN)/mypy"

# The tables of the manual that come from the code.
docs: .venv/has-returnn
	$(SCRIPTS).manual

# The sessions of noxfile.py. With pyenv, all of its Pythons are made visible. For one torch: TORCH=2.1.2, or TORCH=newest.
matrix versions slice: .venv/has-test $(RELEASES)
	PYENV_VERSION="$$(pyenv versions --bare 2>/dev/null | paste -sd:)" \
		PATH="$(BIN):$$PATH$(subst $() ,,$(patsubst %,:$(CURDIR)/%,$(wildcard .cache/pythons/3.*/bin)))" \
		"$(BIN)/nox" $(if $(TORCH),--sessions "$(if $(filter matrix,$@),cells,tests)($(TORCH))",--tags $@) $(ARGS)

bench: .venv/has-test $(RELEASES)
	$(SCRIPTS).benchmark $(ARGS)

include tests/platforms/environments.mk
platforms: .venv/has-test $(RELEASES) $(ENVIRONMENTS)
	"$(BIN)/python" -m pytest -n 2 --dist loadfile -m platform $(ARGS)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/has-returnn: .venv/pyvenv.cfg setup.py tests/constraints.txt tests/tools.txt
	$(PIP) install --upgrade pip
	sh scripts/install_torch.sh "$(BIN)/python"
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

# For the tests of torch's new ONNX exporter. The other tests need a Python without it.
.cache/onnxscript: | .venv/has-returnn
	$(PIP) install -c tests/constraints.txt --no-deps --target $@.part onnxscript onnx-ir
	mv $@.part $@

# So that the packaging tests can build without an index.
.cache/wheels: | .venv/has-returnn
	$(PIP) download --dest $@.part setuptools wheel
	mv $@.part $@
