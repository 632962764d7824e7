//! Who may join a launcher's mesh.

use crate::support::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

fn port_of(rank: &Line) -> u16 {
    rank.words.iter().skip_while(|word| *word != "-p").nth(1).unwrap().parse().unwrap()
}

/// Returns the rank with no key in its environment, so that it uses the key in `home`.
fn at_home(rank: &Line, home: &Folder) -> Line {
    rank.clone().env(KEY, "").env("HOME", &home.path(""))
}

fn send(mut line: &TcpStream, message: Value) {
    line.write_all(format!("{message}\n").as_bytes()).unwrap();
}

fn recv(line: &TcpStream) -> Value {
    let mut text = String::new();
    BufReader::with_capacity(1, line).read_line(&mut text).unwrap();
    serde_json::from_str(&text).unwrap_or_default()
}

#[test]
fn strangers_neither_join_nor_end_a_run() {
    let home = Folder::new();
    let elsewhere = Folder::new();
    let ranks = job(&["a", "b"], "");
    let port = port_of(&ranks[0]);
    let head = at_home(&ranks[0], &home).start().listening(port);
    let mut strays: Vec<_> =
        (0..100).flat_map(|_| TcpStream::connect(("localhost", port))).collect();
    let _ = strays[99].write_all(&[b'{'; 400_000]);
    for rank in [0, 1] {
        let stranger = TcpStream::connect(("localhost", port)).unwrap();
        send(
            &stranger,
            json!({"join": {"version": 2, "job": "/", "rank": rank, "size": 2, "name": "a"}}),
        );
        assert!(recv(&stranger)["challenge"].is_object());
        send(&stranger, json!({"prove": {"proof": vec![0; 32]}}));
        assert!(recv(&stranger)["refused"].is_object());
    }
    at_home(&ranks[1], &elsewhere).run().cannot_judge(&["another key", "PINGPONG_MESH_KEY"]);
    for (name, value) in [("SLURM_JOB_ID", "9"), ("WORLD_SIZE", "3")] {
        let other = at_home(&ranks[1], &home).env(name, value);
        other.run().cannot_judge(&["the head belongs to another job"]);
    }
    let key = home.read(".config/pingpong/mesh-key");
    ranks[1].clone().env(KEY, &key).run().passes();
    head.finish().passes();
}

#[test]
fn a_rank_neither_tells_its_key_to_an_impostor_nor_obeys_it() {
    let ranks = job(&["a", "b"], "");
    let impostor = TcpListener::bind(("127.0.0.1", port_of(&ranks[1]))).unwrap();
    let rank = ranks[1].clone().env(KEY, "open-sesame").start();
    let (line, _) = impostor.accept().unwrap();
    let join = recv(&line);
    assert!(!join.to_string().contains("sesame"), "{join}");
    send(&line, json!({"challenge": {"nonce": vec![0; 16]}}));
    send(&line, json!({"admitted": recv(&line)["prove"]}));
    rank.finish().cannot_judge(&["has not proven that it is of this job"]);
}

#[test]
fn a_rank_with_another_key_is_absent_for_that_reason() {
    let ranks = job(&["a", "b"], "--start-timeout 3");
    let head = ranks[0].clone().start();
    ranks[1].clone().env(KEY, "other").run().cannot_judge(&["another key"]);
    head.finish().fails(&[]).prints(&["rank 1: absent", "the same PINGPONG_MESH_KEY"]);
}

#[test]
fn a_rank_that_joins_twice_ends_the_run() {
    let ranks = job(&["a", "b"], "--duration 1h");
    let [head, first] = [0, 1].map(|rank| ranks[rank].clone().start());
    wait_until("the first has been welcomed", || first.status("Threads") >= 3);
    ranks[1].clone().run().cannot_judge(&["has already joined as this rank"]);
    head.finish().cannot_judge(&[]).prints(&["rank 1 has joined twice"]);
}

#[test]
fn without_a_private_key_a_mesh_does_not_start() {
    let head = job(&["a", "b"], "--start-timeout 1").remove(0).env(KEY, "");
    for home in ["", "/nowhere", "/proc"] {
        head.clone().env("HOME", home).run().cannot_judge(&["has no key", "in PINGPONG_MESH_KEY"]);
    }
    let home = Folder::new();
    at_home(&head, &home).run().fails(&[]);
    let readable = std::fs::Permissions::from_mode(0o644);
    std::fs::set_permissions(home.path(".config/pingpong/mesh-key"), readable).unwrap();
    at_home(&head, &home).run().cannot_judge(&["other users have access to this file"]);
}
