%bcond_without check
%global dropindir %{_libexecdir}/%{name}
%global places PREFIX=%{_prefix} BINDIR=%{_bindir} LIBDIR=%{_libdir} INCLUDEDIR=%{_includedir} MANDIR=%{_mandir} UNITDIR=%{_prefix}/lib/systemd/system DROPINDIR=%{dropindir} DROPINSECTION=1pingpong

Name:           pingpong
Version:        1.2.0
Release:        1%{?dist}
Summary:        RDMA link tests that time out and explain their failures
# The project itself, and then the crates that are linked in.
License:        (MIT OR Apache-2.0) AND MIT AND Apache-2.0 AND BSD-3-Clause
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  cargo
BuildRequires:  clang-devel
BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(libibverbs)
BuildRequires:  pkgconfig(librdmacm)
BuildRequires:  rust >= 1.85
%if %{with check}
BuildRequires:  gcc-c++
BuildRequires:  libibverbs-utils
BuildRequires:  util-linux
%endif
Recommends:     librdmacm%{?_isa}

%description
ibv_pingpong measures the latency, bandwidth and loss of an RDMA link, diagnoses
a host, and provides a software device for machines without RDMA.

Replacements for ibv_rc_pingpong and its four siblings are in
%{dropindir}. Put that folder first in PATH to use them.

%package -n libpingpong
Summary:        The pingpong context API for RDMA test harnesses

%description -n libpingpong
The functions that C harnesses used to copy from the rdma-core pingpong
examples, and a small interface for complete, checked pingpongs.

%package -n libpingpong-devel
Summary:        Development files for libpingpong
Requires:       libpingpong%{?_isa} = %{version}-%{release}
Provides:       libpingpong-static = %{version}-%{release}

%description -n libpingpong-devel
The headers, static library and pkg-config file of libpingpong.

%prep
%autosetup

%build
%{?set_build_flags}
%make_build

%install
%{?set_build_flags}
%make_install %{places}

%if %{with check}
%check
%{?set_build_flags}
make check
%endif

%files
%license LICENSE-APACHE LICENSE-MIT
%doc README.md CHANGELOG.md CONTRIBUTING.md docs examples/cluster
%{_bindir}/ibv_pingpong
%{_prefix}/lib/systemd/system/pingpong.service
%{_prefix}/lib/systemd/system/pingpong-monitor.service
%{dropindir}/
%{_mandir}/man1/ibv_*
%{_datadir}/bash-completion/completions/ibv_*
%{_datadir}/zsh/site-functions/_ibv_pingpong

%files -n libpingpong
%license LICENSE-APACHE LICENSE-MIT
%{_libdir}/libpingpong.so.1

%files -n libpingpong-devel
%doc examples
%{_includedir}/pingpong.h
%{_includedir}/pingpong/
%{_libdir}/libpingpong.a
%{_libdir}/libpingpong.so
%{_libdir}/pkgconfig/pingpong.pc
%{_mandir}/man3/libpingpong.3*

%changelog
* Tue Jan 05 2027 The pingpong maintainers <maintainers@pingpong.example> - 1.2.0-1
- New upstream release

* Sat Dec 26 2026 The pingpong maintainers <maintainers@pingpong.example> - 1.1.0-1
- New upstream release

* Fri Dec 25 2026 The pingpong maintainers <maintainers@pingpong.example> - 1.0.0-1
- Initial package
