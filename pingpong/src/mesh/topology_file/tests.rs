use super::TopologyFile;

/// Returns a line for each cable, or the error.
fn read(text: &str) -> String {
    let mut file = TopologyFile::default();
    if let Err(error) = file.add("file", text) {
        return error.summary();
    }
    let words = |end: &super::CableEnd| {
        let address = end.address.map(|address| address.to_string());
        let lid = end.lid.map(|lid| format!("lid {lid}"));
        let all = [Some(end.name.clone()), end.port.clone(), address, lid];
        all.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    let cables =
        file.cables.iter().map(|[one, other]| format!("{} - {}", words(one), words(other)));
    cables.collect::<Vec<_>>().join(", ")
}

#[test]
fn slurms_file_gives_each_host_its_leaf() {
    for text in [
        "SwitchName=s1 Nodes=gpu[1-2]\nSwitchName=top Switches=s[1-2] LinkSpeed=400\n",
        "\u{feff}# Racks\r\n\r\n  switchname=s1\tnodes=\"gpu1,gpu2\"  # the first\r\n",
        "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=gpu1,\\\ngpu2",
    ] {
        assert_eq!(read(text), "gpu1 - s1, gpu2 - s1", "{text}");
    }
}

#[test]
fn a_table_is_read_as_people_save_it() {
    for text in [
        "gpu1 eth2 leaf1 swp1\nleaf1 swp9 10.0.0.1 spine1 swp1 10.0.0.0\n",
        "Cable plan\n\nfrom,port,address,to,port,address,length\ngpu1,eth2,,leaf1,swp1,,3 m\n,,,,\n\
         leaf1,swp9,10.0.0.1/31,spine1,swp1,10.0.0.0/31,\"1,5 m\"\n",
        "# Cables, as built\r\n;gpu1; eth2 ;leaf1;swp1;;\r\n;\"leaf1\";swp9;10.0.0.1;spine1;swp1;10.0.0.0\r\n",
    ] {
        let expected = "gpu1 eth2 - leaf1 swp1, leaf1 swp9 10.0.0.1 - spine1 swp1 10.0.0.0";
        assert_eq!(read(text), expected, "{text}");
    }
    assert_eq!(read("Pod 2 cabling\ngpu1 leaf-a\n"), "gpu1 - leaf-a");
    assert_eq!(read("host\tswitch\ngpu1\tleaf1\n"), "gpu1 - leaf1");
}

#[test]
fn a_dump_gives_ports_lids_and_tables() {
    let dump = r#"ibwarn: [7] _do_madrpc: recv failed
Switch	65 "S-0a"		# "MF0;leaf1:MQM9701/U1" enhanced port 0 lid 73 lmc 0
[1]	"H-10"[2](12) 		# "gpu1 mlx4_0" lid 647 4xNDR
[33]	"S-0b"[2]		# "Quantum" lid 236 4xNDR
Switch	65 "S-0b"		# "Quantum" base port 0 lid 236 lmc 0
Switch	65 "S-0c"		# "Quantum" base port 0 lid 237 lmc 0
Ca	2 "H-10"		# "gpu1 mlx4_0"
[2](12) 	"S-0a"[1]		# lid 647 lmc 0 "MF0;leaf1:MQM9701/U1" lid 73 4xNDR
Unicast lids [0x0-0x2b7] of switch Lid 73 guid 0x0a (leaf1):
0x0287 001 : (Channel Adapter portguid 0x12: 'gpu1 mlx4_0')
"#;
    assert_eq!(
        read(dump),
        "gpu1 mlx4_0:2 lid 647 - leaf1 1, leaf1 33 - Quantum 0x000000000000000b 2"
    );
    let mut file = TopologyFile::default();
    file.add("file", dump).unwrap();
    assert_eq!((file.cables[0][0].guid, file.forwarding[&0xa][&647]), (Some(0x12), 1));
}

#[test]
fn what_is_unclear_is_refused_with_its_line() {
    for (text, said) in [
        ("", "file has no cable"),
        ("SwitchName=s1 Nodes=gpu1, gpu2", "line 1: 'gpu2' is not a setting"),
        ("\nSwitchName=s1 Nodes=gpu[2-1]", "line 2: 'gpu[2-1]' is not a list"),
        ("BlockName=b1 Nodes=gpu[1-18]", "line 1: a block is no switch"),
        ("gpu1 eth2 leaf1 swp1\ngpu2 leaf1 swp2", "line 2: a cable is"),
        ("gpu1,eth2,leaf1,swp1\ngpu2,leaf1", "line 2: this row has fewer"),
        ("gpu1,eth2,leaf1,swp1\ngpu2,,leaf1,swp2", "line 2: a cable is"),
        ("Switch 8 \"S-0a\"\n[1] \"H-1", "line 2: this is not a port"),
        (
            "\nCA  9  1 0x7c01 4x EDR - SW  17 10 0x7c02 ( 'gpu1 HCA-1' - 'leaf1' )",
            "line 2: this is from",
        ),
    ] {
        assert!(read(text).contains(said), "{text}: {}", read(text));
    }
}

#[test]
fn no_text_makes_a_reader_panic() {
    let pieces = [
        "Switch \"S-1\"",
        "Unicast guid 0x1",
        "SwitchName=a",
        "Nodes=",
        "\n",
        "[",
        "]",
        "\"",
        "#",
        "0x",
        "1",
        " ",
        ",",
        "é",
        "(",
        "\\",
    ];
    let mut rng = fastrand::Rng::with_seed(29);
    for _ in 0..5000 {
        let text: String =
            (0..rng.usize(..24)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        assert!(read(&text).is_ascii(), "{text}");
    }
}
