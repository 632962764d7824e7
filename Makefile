# `make help` lists the targets. Only `demo`, `test`, `test-cross`, `test-archives` and `bench` ever install system packages.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
ZSHDIR ?= $(DATADIR)/zsh/site-functions
UNITDIR ?= $(PREFIX)/lib/systemd/system
# Beside rdma-core, the drop-ins and their manual pages need places of their own.
DROPINDIR ?= $(BINDIR)
DROPINSECTION ?= 1

CARGO ?= cargo
CARGOFLAGS ?= --locked
CFLAGS ?= -O2 -g
INSTALL ?= install
PKG_CONFIG ?= pkg-config

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
SONAME := libpingpong.so.1
TRANSPORTS := rc uc ud srq
DROPINS := $(TRANSPORTS:%=ibv_%_pingpong) ibv_xsrq_pingpong
UNITS := pingpong.service pingpong-monitor.service
OUT := target/$(if $(CARGO_BUILD_TARGET),$(CARGO_BUILD_TARGET)/)release
SOURCES := Cargo.toml Cargo.lock build.rs $(shell find capi compat pingpong sim -type f)
HEADERS := pingpong.h $(TRANSPORTS:%=pingpong/%.h)
DROPIN_PAGES := $(DROPINS:%=target/man/%.1)

# rustc does its own linking, and takes a linker only as a single word.
LINKER := $(if $(filter-out default,$(origin CC)),$(if $(word 2,$(CC)),,-Clinker=$(CC)))
ALL_RUSTFLAGS := $(strip $(RUSTFLAGS) $(LINKER) $(LDFLAGS:%=-Clink-arg=%))
RUN_CARGO = CARGO_TARGET_DIR=target $(if $(ALL_RUSTFLAGS),RUSTFLAGS='$(ALL_RUSTFLAGS)') $(CARGO)

.PHONY: all install uninstall clean help headers manual demo
.DELETE_ON_ERROR:

all: $(OUT)/$(SONAME) $(DROPIN_PAGES) ## build the commands, the library and the manual pages

# The stamp keeps Cargo out of `sudo make install`.
$(OUT)/built: $(SOURCES)
	$(RUN_CARGO) build --release --package pingpong $(CARGOFLAGS)
	touch $@

# A cdylib cannot carry symbol versions, so the installed library is linked from the archive.
$(OUT)/$(SONAME): $(OUT)/built
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ -Wl,-soname,$(SONAME) -Wl,--gc-sections -Wl,-z,defs \
	    -Wl,--version-script=capi/libpingpong.map \
	    -Wl,--whole-archive $(OUT)/libpingpong.a -Wl,--no-whole-archive \
	    -Wl,--as-needed $$($(PKG_CONFIG) --libs libibverbs) -lpthread -ldl -lm

target/man/ibv_%_pingpong.1: man/drop-in.1.in man/select.awk
	mkdir -p $(@D)
	awk -v transport=$* -f man/select.awk $< >$@

install: all ## install under DESTDIR and PREFIX, or BINDIR, LIBDIR, INCLUDEDIR and MANDIR
	$(INSTALL) -D -m 755 -t '$(DESTDIR)$(BINDIR)' $(OUT)/ibv_pingpong
	$(INSTALL) -D -m 755 -t '$(DESTDIR)$(DROPINDIR)' $(DROPINS:%=$(OUT)/%)
	$(INSTALL) -D -m 755 -t '$(DESTDIR)$(LIBDIR)' $(OUT)/$(SONAME)
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libpingpong.so'
	$(INSTALL) -m 644 -t '$(DESTDIR)$(LIBDIR)' $(OUT)/libpingpong.a
	for header in $(HEADERS); do $(INSTALL) -D -m 644 include/$$header '$(DESTDIR)$(INCLUDEDIR)'/$$header || exit; done
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|; s|@VERSION@|$(VERSION)|' \
	    capi/pingpong.pc.in | $(INSTALL) -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/pingpong.pc'
	for unit in $(UNITS); do \
	    sed 's|@BINDIR@|$(BINDIR)|' packaging/$$unit.in | $(INSTALL) -D -m 644 /dev/stdin '$(DESTDIR)$(UNITDIR)'/$$unit || exit; \
	done
	$(INSTALL) -D -m 644 -t '$(DESTDIR)$(MANDIR)/man1' man/ibv_pingpong.1
	$(INSTALL) -D -m 644 -t '$(DESTDIR)$(MANDIR)/man3' man/libpingpong.3
	$(INSTALL) -D -m 644 packaging/completions/ibv_pingpong.bash '$(DESTDIR)$(DATADIR)/bash-completion/completions/ibv_pingpong'
	$(INSTALL) -D -m 644 packaging/completions/ibv_pingpong.zsh '$(DESTDIR)$(ZSHDIR)/_ibv_pingpong'
	for name in $(DROPINS); do \
	    $(INSTALL) -m 644 target/man/$$name.1 '$(DESTDIR)$(MANDIR)'/man1/$$name.$(DROPINSECTION) && \
	    ln -sf ibv_pingpong '$(DESTDIR)$(DATADIR)'/bash-completion/completions/$$name || exit; \
	done

uninstall: ## remove what install put there
	rm -f '$(DESTDIR)$(BINDIR)/ibv_pingpong' $(DROPINS:%='$(DESTDIR)$(DROPINDIR)/%') \
	    $(patsubst %,'$(DESTDIR)$(LIBDIR)/%',$(SONAME) libpingpong.so libpingpong.a pkgconfig/pingpong.pc) \
	    $(HEADERS:%='$(DESTDIR)$(INCLUDEDIR)/%') \
	    $(patsubst %,'$(DESTDIR)$(MANDIR)/man%',1/ibv_pingpong.1 3/libpingpong.3 $(DROPINS:%=1/%.$(DROPINSECTION))) \
	    $(patsubst %,'$(DESTDIR)$(DATADIR)/bash-completion/completions/%',ibv_pingpong $(DROPINS)) \
	    '$(DESTDIR)$(ZSHDIR)/_ibv_pingpong' $(UNITS:%='$(DESTDIR)$(UNITDIR)/%')
	if [ -d '$(DESTDIR)$(INCLUDEDIR)/pingpong' ]; then rmdir --ignore-fail-on-non-empty '$(DESTDIR)$(INCLUDEDIR)/pingpong'; fi

clean: ## remove everything that was built
	rm -rf target dist fuzz/target

demo: ## install what is missing, build, and run rc, uc, ud and srq on the software device
	scripts/install-packages build
	$(MAKE) all
	$(OUT)/ibv_pingpong sim --fabric demo-$$$$ -- scripts/demo $(OUT)

manual: ## update the options in man/ibv_pingpong.1 from their tables
	PINGPONG_WRITE_MANUAL=1 $(RUN_CARGO) test $(CARGOFLAGS) --package pingpong-core --lib options::manual

headers: $(OUT)/built ## update include/ from capi/
	cp -R "$$(dirname "$$(ls -t $(OUT)/build/pingpong-*/out/include/pingpong.h | head -n 1)")"/. include

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

include tests/rules.mk bench/rules.mk packaging/rules.mk
