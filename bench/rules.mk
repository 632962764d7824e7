.PHONY: bench

target/bench/bare: bench/bare.c
	mkdir -p $(@D)
	$(CC) $(STRICT) -O2 -o $@ $<

target/bench/outside.so: bench/outside.c
	mkdir -p $(@D)
	$(CC) $(STRICT) -O2 -shared -fPIC -o $@ $< -ldl

bench: ## install what is missing, and compare with the originals, UCX and perftest
	scripts/install-packages bench
	$(MAKE) all target/bench/bare target/bench/outside.so
	$(OUT)/ibv_pingpong sim --fabric bench-$$$$ -- python3 -B bench/compare.py $(OUT) sim0 $(FILTER)
	tests/vm/run python3 -B bench/compare.py $(OUT) rxe0 $(FILTER)
