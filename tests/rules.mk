# The tests. C programs are built from an installation under target/, as a user's would be.

STAGE := $(CURDIR)/target/stage
C_TESTS := target/c-tests
STRICT := -Wall -Wextra -Werror
STAGED := PKG_CONFIG_PATH='$(STAGE)/lib/pkgconfig' $(PKG_CONFIG)
COMPILE = $(CC) $(STRICT) -g -O1 -o $@ $< $$($(STAGED) --cflags pingpong)
SHARED = $$($(STAGED) --libs pingpong) -pthread -Wl,-rpath,'$(STAGE)/lib'
STATIC = '$(STAGE)/lib/libpingpong.a' $$($(PKG_CONFIG) --libs libibverbs) -lpthread -ldl -lm
# The sanitizer's runtime insists on being first, so it is linked in, ahead of any preloaded device.
SANITIZED := -fsanitize=address -static-libasan
TRANSPORT = -D$$(echo $* | tr a-z A-Z)

C_PROGRAMS := $(addprefix $(C_TESTS)/,verbs rdma keys xrc srd clients lookup cm misuse adapter library forks measuring refusal abi sabotage.so census.so \
    gpu cuda/libcuda.so.1 hip/libamdhip64.so.6 \
    $(basename $(notdir $(wildcard examples/*.c))) $(TRANSPORTS:%=harness-%) $(TRANSPORTS:%=static-%))
SANITIZED_PROGRAMS := $(addprefix $(C_TESTS)/,asan-library asan-forks asan-measuring $(TRANSPORTS:%=asan-harness-%))

CARGO_TEST = $(RUN_CARGO) test $(CARGOFLAGS)
UNIT_TESTS = $(CARGO_TEST) --package pingpong-core --package pingpong-sim
# The path of a suite's executable, for running it where Cargo is not. If it does not build, `false`.
suite = $$($(CARGO_TEST) --release --package pingpong --test $(1) --no-run --message-format=json-render-diagnostics | \
    sed -n 's|.*"executable":"\([^"]*/deps/$(1)-[^"]*\)".*|\1|p' | grep . || echo false)
on_sim = $(OUT)/ibv_pingpong sim --fabric test-$$$$ --link $(2) -- env PINGPONG_TEST_DEVICE=sim0 $(call suite,$(1))

# The releases whose promises we keep. Without their commits, as in a tarball, only their frozen fixtures judge.
RELEASES := $(foreach commit,a1aee8e 1e5c5db,$(shell git --git-dir=.git cat-file -e $(commit) 2>/dev/null && echo $(commit)))
RELEASED := $(RELEASES:%=target/released/%/built)
# The suite of that name runs once for each, and the others meet the last.
export PINGPONG_TEST_RELEASE := $(lastword $(RELEASES))

.PHONY: check test-released test-tools test-quick test-outside test-rxe test-cluster test-fabric test-current test-vendors test-cross test-archives test lint fuzz
.PHONY: check-programs c-tests build-unit-tests build-suites vm-image test-others test-others-and-rxe

# Many of these tests wait for a timeout, so a thread for each core would leave the cores idle.
check: export RUST_TEST_THREADS ?= $(shell expr $$(nproc) + 2)
check: check-programs ## the tests that a build chroot can run: no network, root or VM
	$(UNIT_TESTS)
	$(CARGO_TEST) --release --package pingpong --test modules --test style --test project --test headers --test sim --test adapters --test mesh
	$(call on_sim,device,ib)
	$(call on_sim,device,roce)

test-released: all $(C_TESTS)/staged $(RELEASED) ## today's programs against each release's, on sim0
	$(if $(RELEASED),,@echo "There is no history to build the releases from, so only their fixtures judge.")
	for PINGPONG_TEST_RELEASE in $(RELEASES); do $(call on_sim,released,ib) || exit; done

test-tools: all c-tests ## the sanitizers, and the linters of C and manual pages
	$(CARGO_TEST) --release --package pingpong --test tools

test-quick: check test-released test-tools ## those three

# Unpacked and not installed, because the package would start a server. Debian 12 has both in one package.
target/prometheus:
	rm -rf $@.unpacked && mkdir -p $@.unpacked
	cd $@.unpacked && apt-get download prometheus && { apt-get download promtool 2>/dev/null || true; } && \
	    for package in *.deb; do dpkg-deb -x $$package . || exit; done
	mv $@.unpacked/usr/bin/prometheus $@.unpacked/usr/bin/promtool target && rm -r $@.unpacked

test-outside: all $(C_TESTS)/mpi target/prometheus ## other people's programs and tests, on sim0
	$(CARGO_TEST) --release --package pingpong --test outside -- --test-threads=1

in_vm = env $(PINGPONG_TEST_RUNS:%=PINGPONG_TEST_RUNS=%) PINGPONG_TEST_RELEASE=$(PINGPONG_TEST_RELEASE)

test-rxe: all $(C_PROGRAMS) $(RELEASED) ## the device tests on Soft-RoCE, in one VM; FILTER picks some
	tests/vm/run $(in_vm) sh -c 'for suite; do PINGPONG_TEST_DEVICE=rxe0 $$suite --test-threads=1 --show-output $(FILTER) || failed=1; done; \
	    exit $${failed:-0}' - $(call suite,device) $(call suite,rxe) $(if $(RELEASED),$(call suite,released))

test-cluster: all $(RELEASED) ## the tests between hosts, in four VMs; FILTER picks some
	tests/vm/run --cluster $(in_vm) $(call suite,cluster) --test-threads=1 --show-output \
	    $(if $(RELEASED),,--skip released) $(FILTER)

SHAPE ?= 2x4x2
test-fabric: all target/prometheus ## the tests of paths, on a routed fabric of VMs; SHAPE is LEAVESxSPINESxHOSTS, and FILTER picks some
	tests/vm/run --fabric $(SHAPE) $(in_vm) $(call suite,fabric) --test-threads=1 --show-output $(FILTER)

# The originals of a current rdma-core, which Debian lacks.
CURRENT := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pingpong/rdma-core-65
$(CURRENT):
	micromamba create --quiet --yes --prefix $@ --override-channels --channel conda-forge rdma-core=65

test-current: export PINGPONG_TEST_ORIGINALS := $(CURRENT)/bin
test-current: all $(C_PROGRAMS) $(CURRENT) ## compliance with the originals of rdma-core 65; needs micromamba
	$(call on_sim,device,roce) compliance
	$(call suite,adapters) every_flag

# The licence of NVIDIA's files allows no copy in this project. conda-forge lacks HIP's headers.
target/vendors:
	rm -rf $@.unpacked
	micromamba create --quiet --yes --no-deps --prefix '$(CURDIR)/$@.unpacked' --override-channels --channel conda-forge \
	    cuda-cudart-dev_linux-64 cuda-driver-dev_linux-64 hip-runtime-amd rocr-runtime
	cd $@.unpacked && apt-get download libamdhip64-dev && dpkg-deb -x libamdhip64-dev_*.deb .
	mv $@.unpacked $@

test-vendors: all target/vendors ## our declarations of CUDA and ROCm against the vendors' own; needs micromamba and apt
	PINGPONG_TEST_VENDORS='$(CURDIR)/target/vendors' $(CARGO_TEST) --release --package pingpong --test vendors

ARCHES ?= arm64 ppc64el armhf s390x
test-cross: all ## build for ARCHES, and test under qemu-user; needs apt
	scripts/install-packages cross
	CARGO='$(CARGO)' tests/cross/run $(call suite,cross) $(ARCHES)

test-archives: all ## build and run the portable archives and the image; needs micromamba and apt
	scripts/install-packages archives
	$(MAKE) portable image
	for machine in $(MACHINES); do tests/archives/portable $$machine dist/$(RELEASE)-linux-$$machine.tar.gz || exit; done
	tests/archives/image dist/$(RELEASE)-image.tar

build-unit-tests:
	$(UNIT_TESTS) --no-run

build-suites:
	$(CARGO_TEST) --release --package pingpong --test '*' --no-run

# The first boot fetches a kernel and compiles siw.
vm-image:
	tests/vm/run true

test-others: test-outside test-released test-tools
	$(if $(shell command -v micromamba),$(MAKE) test-current test-vendors,@echo "Without micromamba, only the installed originals judge, and no vendor's headers.")

# Each of the two keeps about one core busy. The VM's output comes second.
test-others-and-rxe:
	bash -o pipefail -c '$(MAKE) test-rxe >target/rxe.log 2>&1 | nice $(MAKE) test-others'; \
	    status=$$?; cat target/rxe.log; exit $$status

# Runs a command that leaves the cores partly idle, and meanwhile makes what a later one needs. Unlike `&`,
# a pipe lets Ctrl-C reach both. What fails to build here fails again there.
beside = nice -n 19 $(MAKE) $(2) >&2 | ($(1))
on_device = PINGPONG_TEST_DEVICE=$(DEVICE) $(CARGO_TEST) --release --package pingpong --test device

test: ## install what is missing and run everything; with DEVICE=mlx5_0, on that device and not in the VM
	scripts/install-packages test
	$(call beside,$(MAKE) check-programs,build-unit-tests)
	$(call beside,$(MAKE) check,c-tests $(RELEASED) build-suites $(if $(DEVICE),,vm-image))
	$(MAKE) c-tests $(RELEASED)
	$(if $(DEVICE),$(MAKE) test-others && $(on_device),$(MAKE) test-others-and-rxe && $(MAKE) test-cluster && $(MAKE) test-fabric)

lint: ## formatting, Clippy and ShellCheck
	$(RUN_CARGO) fmt --all --check
	$(RUN_CARGO) check --workspace $(CARGOFLAGS)
	$(RUN_CARGO) clippy --workspace --all-targets $(CARGOFLAGS) -- -D warnings
	$(RUN_CARGO) clippy --package pingpong --test '*' $(CARGOFLAGS) -- -D warnings
	shellcheck $$(grep -rlE '^#!/(usr/)?bin/(env )?(busybox )?(ba)?sh|^# shellcheck shell' .ci bench examples fuzz/prepare packaging pingpong/src scripts tests)

FUZZ_SECONDS ?= 180
fuzz: ## fuzz each reader of a peer's bytes for FUZZ_SECONDS; needs cargo-fuzz
	fuzz/prepare
	for target in record control fabric; do \
	    $(CARGO) fuzz run --sanitizer none $$target -- -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

check-programs: all $(C_PROGRAMS)
c-tests: $(C_PROGRAMS) $(SANITIZED_PROGRAMS)

# A release builds itself, and its C programs from its own headers and library. Its speed is not tested.
target/released/%/built:
	rm -rf $(@D) && mkdir -p $(@D)
	git archive $* | tar --extract --directory=$(@D)
	CARGO_PROFILE_RELEASE_LTO=false CARGO_PROFILE_RELEASE_OPT_LEVEL=0 \
	    MAKEFLAGS= $(MAKE) --directory=$(@D) --silent CARGO='$(CARGO)' CARGOFLAGS='$(CARGOFLAGS)' c-tests
	touch $@

# A packager's own directories must not reach this installation.
$(C_TESTS)/staged: $(OUT)/$(SONAME) $(DROPIN_PAGES) $(HEADERS:%=include/%) man/ibv_pingpong.1 man/libpingpong.3 Makefile
	rm -rf '$(STAGE)'
	env -u BINDIR -u LIBDIR -u INCLUDEDIR -u DATADIR -u MANDIR -u ZSHDIR -u UNITDIR -u DROPINDIR -u DROPINSECTION MAKEFLAGS= \
	    $(MAKE) --silent install DESTDIR= PREFIX='$(STAGE)'
	mkdir -p $(@D) && touch $@

$(C_PROGRAMS) $(SANITIZED_PROGRAMS): $(C_TESTS)/staged $(wildcard tests/c/*.h)

$(C_TESTS)/lookup: tests/c/lookup.c
	$(COMPILE) -ldl
$(C_TESTS)/mpi: tests/c/mpi.c tests/c/check.h
	mkdir -p $(@D) && mpicc.openmpi $(STRICT) -o $@ $<
$(C_TESTS)/cm: tests/c/cm.c
	$(COMPILE) $(SHARED) -lrdmacm
$(C_TESTS)/%: tests/c/%.c
	$(COMPILE) $(SHARED)
$(C_TESTS)/%: examples/%.c
	$(COMPILE) -std=c99 -pedantic $(SHARED)
$(C_TESTS)/%.so: tests/c/%.c
	$(COMPILE) -shared -fPIC -ldl
$(C_TESTS)/cuda/libcuda.so.1: tests/c/cuda.c
	mkdir -p $(@D) && $(COMPILE) -shared -fPIC -Wl,-soname,$(@F) -ldl
$(C_TESTS)/hip/libamdhip64.so.6: tests/c/hip.c
	mkdir -p $(@D) && $(COMPILE) -shared -fPIC -Wl,-soname,$(@F) -ldl
$(C_TESTS)/harness-%: tests/c/harness.c
	$(COMPILE) $(TRANSPORT) $(SHARED)
$(C_TESTS)/static-%: tests/c/harness.c
	$(COMPILE) $(TRANSPORT) $(STATIC)
$(C_TESTS)/asan-harness-%: tests/c/harness.c
	$(COMPILE) $(TRANSPORT) $(SANITIZED) $(SHARED)
$(C_TESTS)/asan-%: tests/c/%.c
	$(COMPILE) $(SANITIZED) $(SHARED)
