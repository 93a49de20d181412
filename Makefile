# Every target sets up what it needs in .venv. docs/testing.md explains the settings.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
IN_PARALLEL := --numprocesses 2 --dist loadgroup
# Tests start many interpreters, and each would compile the same sources again.
unexport PYTHONDONTWRITEBYTECODE
ifneq ($(wildcard .venv/java/lib/jvm),)
export JAVA_HOME := $(CURDIR)/.venv/java/lib/jvm
endif

.PHONY: fuzz setup demo test test-slow cluster-setup test-cluster test-hadoop test-tables
.PHONY: lifetimes faults lint dist bench reproduce

setup: .venv/.installed
	@scripts/get-java.sh .venv/java

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/sparkpool demo --master 'local[*]'

test: setup
	$(BIN)/pytest -m 'not slow and not cluster' $(IN_PARALLEL)

test-slow: setup
	$(BIN)/pytest -m slow $(IN_PARALLEL)

# Delta and Iceberg have no jars for the newest Spark, so the cluster tests get a Spark 4.1.
WEED := $(CURDIR)/.venv/seaweedfs/bin/weed
cluster-setup: setup
	scripts/spark-env.sh 4.1 .venv/spark41
	.venv/spark41/bin/python scripts/get_jars.py delta iceberg kafka s3a hadoop-server kafka-server
	test -n "$$SPARKPOOL_WEED" -o -x $(WEED) || \
	    micromamba create --quiet --yes --prefix $(CURDIR)/.venv/seaweedfs --channel conda-forge seaweedfs=4.18
	test $(FORM) = short -o -d .venv/krb5 || \
	    micromamba create --quiet --yes --prefix $(CURDIR)/.venv/krb5 --channel conda-forge krb5

# Each folder has a Spark session with jars of its own, and so a process of its own. `make -j2` runs both at once.
FORM ?= full
CLUSTER_TESTS = SPARKPOOL_CLUSTER=$(FORM) SPARKPOOL_WEED=$${SPARKPOOL_WEED:-$(WEED)} \
    .venv/spark41/bin/python -m pytest -m 'cluster$(if $(filter short,$(FORM)), and not long)' $(ARGS)
test-cluster: test-hadoop test-tables

test-hadoop: cluster-setup
	$(CLUSTER_TESTS) tests/cluster/hadoop

test-tables: cluster-setup
	$(CLUSTER_TESTS) tests/cluster/tables tests/manual

lifetimes: setup
	SPARKPOOL_EVENTS=10000 $(BIN)/pytest -s tests/destinations/test_lifetimes.py

fuzz: setup
	$(BIN)/python -m pip install --quiet atheris
	nice $(BIN)/python tests/fuzz/fuzz_corpus.py .venv/fuzz -max_total_time=600 $(ARGS)

faults: setup
	$(BIN)/python -m tests.faults $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

dist: setup
	$(BIN)/python scripts/dist.py dist

bench: setup
	$(BIN)/python -m pip install --quiet fasttext
	$(BIN)/python -m benchmarks.speed $(ARGS)

reproduce: setup
	$(BIN)/python -m benchmarks.reproduce $(ARGS)
