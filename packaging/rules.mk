# The source tarball, and packages built from it.

RELEASE := pingpong-$(VERSION)
TARBALL := dist/$(RELEASE).tar.gz
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || stat -c %Y Cargo.toml)
DATED = SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH)
# In an unpacked tarball there is no git to ask, and everything that was not built belongs.
LIST_FILES := git ls-files -z 2>/dev/null || \
    find . \( -name target -o -name dist -o -name vendor -o -name .cargo \) -prune -o ! -type d -print0

.PHONY: dist deb rpm portable image

dist: ## write a reproducible tarball, with its crates, to dist/
	rm -rf dist/$(RELEASE) && mkdir -p dist/$(RELEASE)/.cargo
	($(LIST_FILES)) | xargs -0 cp --parents --target-directory=dist/$(RELEASE)
	$(CARGO) vendor --quiet --respect-source-config $(CARGOFLAGS) dist/$(RELEASE)/vendor >/dev/null
	cp packaging/vendored.toml dist/$(RELEASE)/.cargo/config.toml
	$(DATED) packaging/pack dist $(RELEASE) >dist/$(RELEASE).tar && gzip -9nf dist/$(RELEASE).tar
	rm -rf dist/$(RELEASE)

# A Rust from rustup would fail the check of build dependencies, and be lost when debhelper changes HOME.
deb: dist ## write Debian packages to dist/
	rm -rf dist/deb && mkdir dist/deb
	cp $(TARBALL) dist/deb/pingpong_$(VERSION).orig.tar.gz
	tar --directory=dist/deb --extract --file=$(TARBALL)
	cp -R packaging/debian dist/deb/$(RELEASE)
	cd dist/deb/$(RELEASE) && env -u MAKEFLAGS -u MAKELEVEL RUSTUP_HOME="$${RUSTUP_HOME:-$$HOME/.rustup}" \
	    dpkg-buildpackage --no-sign --no-check-builddeps
	rm -rf dist/deb/$(RELEASE) && mv dist/deb/* dist && rmdir dist/deb

rpm: dist ## write RPM packages to dist/
	env -u MAKEFLAGS -u MAKELEVEL rpmbuild -ba --nodeps $(RPMFLAGS) --define '_topdir $(CURDIR)/dist/rpm' \
	    --define '_sourcedir $(CURDIR)/dist' packaging/pingpong.spec
	mv dist/rpm/RPMS/*/*.rpm dist/rpm/SRPMS/*.rpm dist && rm -rf dist/rpm

MACHINES ?= x86_64 aarch64
portable: ## write an archive for each of MACHINES to dist/, which needs only glibc 2.28; needs micromamba and apt
	mkdir -p dist
	for machine in $(MACHINES); do $(DATED) packaging/portable $$machine dist/$(RELEASE)-linux-$$machine.tar.gz || exit; done

image: all ## write an OCI archive to dist/; needs apt
	mkdir -p dist
	$(DATED) packaging/image pingpong:$(VERSION) dist/$(RELEASE)-image.tar
