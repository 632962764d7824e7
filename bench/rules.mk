.PHONY: bench bench-commands bench-mesh bench-monitor bench-report bench-soak bench-switches bench-verdict

target/bench/bare: bench/bare.c
	mkdir -p $(@D)
	$(CC) $(STRICT) -O2 -o $@ $<

target/bench/wrappers: bench/wrappers.c $(C_TESTS)/staged
	mkdir -p $(@D)
	$(COMPILE) -O2 $(SHARED)

target/bench/%.so: bench/%.c
	mkdir -p $(@D)
	$(CC) $(STRICT) -O2 -shared -fPIC -o $@ $< -ldl

target/bench/pattern: $(SOURCES)
	mkdir -p $(@D)
	cp "$$($(RUN_CARGO) bench --package pingpong-core --bench pattern --no-run --message-format=json $(CARGOFLAGS) | \
	    sed -n 's|.*"executable":"\([^"]*\)".*|\1|p')" $@

bench: ## install what is missing, and compare with the originals, UCX and perftest
	scripts/install-packages bench
	$(MAKE) all target/bench/bare target/bench/outside.so target/bench/instant.so target/bench/pattern
	$(OUT)/ibv_pingpong sim --fabric bench-$$$$ -- python3 -B bench/compare.py $(OUT) sim0 '$(FILTER)'
	tests/vm/run python3 -B bench/compare.py $(OUT) rxe0 '$(FILTER)'
	$(if $(FILTER),,$(MAKE) bench-commands bench-mesh bench-report)

bench-commands: all target/bench/wrappers ## time the C functions beside their verbs, and the other commands
	$(OUT)/ibv_pingpong sim --fabric bench-$$$$ -- target/bench/wrappers
	bench/commands $(OUT)/ibv_pingpong

bench-mesh: all ## time a mesh of 16 and of 64 hosts on sim0, and the head's work for 1,024
	bench/mesh $(OUT)/ibv_pingpong 16
	bench/mesh $(OUT)/ibv_pingpong 64
	for noise in low medium high; do \
	    $(RUN_CARGO) bench --quiet --package pingpong-core --bench mesh $(CARGOFLAGS) -- $$noise || exit; \
	done

bench-report: all ## time `report` on a saved run of 1,024 hosts, which has faults
	mkdir -p target/bench
	SAVED='$(CURDIR)/target/bench/saved' $(RUN_CARGO) bench --quiet --package pingpong-core --bench mesh $(CARGOFLAGS) -- low
	du -h target/bench/saved
	bash -c 'time $(OUT)/ibv_pingpong report target/bench/saved | grep ^FAIL:'
	rm target/bench/saved

bench-monitor: all ## the CPU time and the packets of a monitor on sim0
	bench/monitor $(OUT)/ibv_pingpong 16 1
	bench/monitor $(OUT)/ibv_pingpong 16 8

bench-soak: ## the head's memory in a week's soak of 1,024 hosts, in virtual time
	$(RUN_CARGO) bench --quiet --package pingpong-core --bench soak $(CARGOFLAGS)

bench-switches: ## how often a mesh names a planted link between switches, on made-up fabrics
	$(RUN_CARGO) bench --quiet --package pingpong-core --bench switches $(CARGOFLAGS)

bench-verdict: ## how often a mesh names what was planted among made-up figures; HOSTS picks the sizes
	$(RUN_CARGO) bench --quiet --package pingpong-core --bench verdict $(CARGOFLAGS) -- $(HOSTS)
