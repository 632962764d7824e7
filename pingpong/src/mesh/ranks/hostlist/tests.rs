use super::{Hosts, add_file, read};

fn hosts(text: &str) -> String {
    read("hosts", text).unwrap_or_else(|error| panic!("{text:?}: {error}")).join(" ")
}

#[test]
fn every_form_gives_the_same_hosts() {
    for text in [
        "gpu[08-10],io.lab",
        "gpu[08, 09-10] io.lab",
        "'gpu[08-10]'; \"io.lab\";",
        "gpu08 gpu09\ngpu10,\u{a0}gpu09\nio.lab",
        // Open MPI, MPICH and PBS write these.
        "\u{feff}# rack 1\r\ngpu08 slots=8 max_slots=8\r\n\r\n gpu09\tslots=8 # new\r\ngpu10\r\nio.lab",
        "gpu08:8\rgpu09:8\rgpu10:8\rio.lab:1\r",
        "gpu08\ngpu08\ngpu09\ngpu09\ngpu10\nio.lab\n",
        // LSF and Grid Engine write these.
        "gpu08 8 gpu09 8 gpu10 8 io.lab 1",
        "gpu08 0,1\ngpu09 2,3\n8*gpu10\nio.lab 0",
        "gpu08 8 all.q@gpu08 UNDEFINED\ngpu09 8 all.q@gpu09.lab 0,0:0,1\ngpu10 8 long.q <NULL>\nio.lab 1 q@io.lab x",
        // These are tables with a heading.
        "hostname\ngpu[08-10]\nio.lab",
        "Host Name\ngpu[08-10]\n\"io.lab\"",
        "hostname,rack,bmc\r\ngpu08,r1,192.0.2.1\r\ngpu09,r1,192.0.2.2\r\n,,\r\ngpu10,r2,\r\nio.lab,,\r\n",
        "# list\nRack;Name;\"Host name\";Notes\nr1;a;gpu[08-10];\"ticket #7; two\nlines\"\n\nr2;b; io.lab ;",
        "bmc\tnode\n192.0.2.1\tgpu[08-10]\n\tio.lab",
        "\track\tnode\n1\tr1\tgpu[08-10]\n2\tr1\tio.lab",
        "NODELIST NODES PARTITION STATE\ngpu[08,09-10] 3 main* idle\nio.lab 1 main* idle",
        // These come from Ansible.
        "; all of them\n[gpu]\ngpu[08:10] rack=r1\nio.lab note='a b'\n[new]\nio.lab\ngpu[08:10]\n[all:children]\ngpu\n[gpu:vars]\nntp = a",
        "a ansible_host=gpu08 ansible_port=22\ngpu[09:10]\nio.lab",
        "  hosts (4):\n    gpu08\n    gpu09\n    gpu10\n    io.lab\n",
    ] {
        assert_eq!(hosts(text), "gpu08 gpu09 gpu10 io.lab", "{text:?}");
    }
}

#[test]
fn users_and_addresses_are_kept() {
    for (text, expected) in [
        (
            "r[1-2]n[9-10]-ib 10.0.0.[1] fe80::1%ib0",
            "r1n9-ib r1n10-ib r2n9-ib r2n10-ib 10.0.0.1 fe80::1%ib0",
        ),
        ("root@gpu[1-2],a.b@c_d", "root@gpu1 root@gpu2 a.b@c_d"),
        (
            "[g]\na ansible_user=me\nb ansible_host=10.0.0.2\n[all:vars]\nansible_user=root",
            "me@a root@10.0.0.2",
        ),
        ("host,node", "host node"),
        ("a_[9-10,007]", "a_9 a_10 a_007"),
        ("host,rack\nalpha,r1\nbeta,r1", "alpha beta"),
        ("node slots=8\nhost slots=8", "node host"),
    ] {
        assert_eq!(hosts(text), expected);
    }
}

#[test]
fn what_may_be_no_host_is_refused_with_its_line() {
    for (text, line) in [
        ("gpu1,r1,192.0.2.101\ngpu2,r1,192.0.2.102", 1),
        ("gpu1\ngpu2 gpu2-bmc", 2),
        ("\n10.0.0.1 10.1.0.1\n10.0.0.2 10.1.0.2", 2),
        ("10.0.0.1 gpu1\n10.0.0.2 gpu2", 1),
        ("Box,Rack\ngpu1,r1", 1),
        ("server\nclient", 1),
        ("node\nnode2", 1),
        ("[gpu]\ngpu1\n[site:children]\ngpu\n[site:vars]\nntp=a\nansible_user=root\nb=c", 7),
        ("Cluster inventory\nhost,rack\ngpu1,r1", 1),
        ("1 gpu1\n2 gpu2", 1),
        ("host,rack\ngpu1,r1\n\n\n,r2", 5),
        ("host,rack\ngpu1,r1\ngpu2,r1,x", 3),
        ("rack host\nr1 gpu1\nrow 2 gpu2", 3),
        ("[gpu]\ngpu1\n[switches]\nleaf1", 4),
        ("[gpu]\ngpu1:2222", 2),
        ("[gpu]\ngpu1 gpu2", 2),
        ("[gpu]\ngpu1\n[gpu:vars]\nansible_port=2222", 4),
        ("all:\n  hosts:\n    gpu1:\n      ansible_host: a", 1),
        ("all:\n  hosts:\n    gpu1:", 1),
        ("rank 0=gpu1 slot=1", 1),
        ("gpu01,rack7,10.9.0.1", 1),
        ("# host,rack\ngpu01,rack7\n", 2),
        ("[all]\ngpu1\nbmc1\n[gpu]\ngpu1\n[bmc]\nbmc1", 5),
        ("gpu1\nbmc1\n[bmc]\nbmc1", 4),
        ("HOSTNAME ARCH NCPU\nglobal - -\ngpu1 lx-amd64 8", 2),
        ("global\ngpu1", 1),
        ("host,gpus\ngpu1,8\nTotal,8", 3),
        ("host,gpus\ngpu1,8\nAll,8", 3),
        ("host;gpus\ngpu1;8\nSumme;8", 3),
        ("host,gpus\nSpares,\ngpu1,8", 2),
        ("HOST_NAME STATUS\ngpu1 ok\nlost_and_found closed", 3),
        ("node,rack\ngpu1,r1\nnode,rack\ngpu2,r1", 3),
        ("gpu1\nhostname\ngpu2", 2),
        ("gpu1 ;gpu2\ngpu3", 1),
        ("[gpu]\ngpu1\n[all:vars]\nansible_host=\"{{ inventory_hostname }}.lab\"", 4),
    ] {
        let mut hosts = Hosts::default();
        let said = match add_file(&mut hosts, "hosts", text) {
            Ok(()) => hosts.in_order.join(" "),
            Err(error) => error.summary(),
        };
        assert!(said.starts_with(&format!("hosts, line {line}: ")), "{text:?}: {said}");
    }
}

#[test]
fn what_is_no_name_is_refused() {
    let nonsense = "-oProxyCommand=x -v a@-b -l@b a@b@c $(id) a|b `id` a/b gpu[1- gpu[3-1] gpu[] gpu[a-c] \
        g]1 gpu[1-2]] gpu[1-2]$x NodeName=a é a\0b n[0-99999999999] a[1-50]b[1-50] a[1-2000],b[1-2000] '' \
        8 2.5 [1-2] all: gpu[1:9:2]";
    for text in nonsense.split(' ') {
        assert!(read("", text).is_err(), "{text}: {:?}", read("", text));
    }
}

#[test]
fn no_text_makes_it_panic_or_gives_an_option_to_ssh() {
    let pieces = ["a", "0", "19", "[", "]", "-", ",", ":", " ", "@", "\n", "host", "\"", "=", "é"];
    let mut rng = fastrand::Rng::with_seed(16);
    for _ in 0..20_000 {
        let text: String = (0..rng.usize(..12)).flat_map(|_| rng.choice(pieces)).collect();
        for name in read("", &text).unwrap_or_default() {
            assert!(!name.starts_with('-') && !name.contains([' ', '[', '"', '=']), "{text:?}");
        }
    }
}

#[test]
fn a_heading_alone_names_no_host() {
    assert_eq!(read("", "hostname,rack,bmc\r\n").unwrap(), [""; 0]);
    assert_eq!(read("", "host,peer").unwrap(), ["host", "peer"]);
}

#[test]
fn a_heading_is_never_called() {
    for text in ["Server\na1\na2", "IP address\na1\na2", "name,machine\nx,a1\ny,a2"] {
        assert_eq!(read("", text).unwrap(), ["a1", "a2"], "{text}");
    }
}
