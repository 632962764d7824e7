//! Tests of `HOST/DEVICE`, which need hosts with several devices.

use crate::support::*;

fn on_host(host: u8, options: &str, words: &str) -> Line {
    tool(words).on_sim(&format!("--host {host} --devices 3 {options}"))
}

#[test]
fn the_named_device_is_served_and_the_client_joins_its_rail() {
    for link in ["--link ib", "--link roce"] {
        for server in ["serve", "rc --forever"] {
            let (_server, port) = serve(on_host(1, link, server));
            for (named, device) in [("sim2", "sim2"), ("sim1:1", "sim1"), ("sim0", "sim0")] {
                let client = format!("rc -e -c -n 9 --json -p {port} localhost/{named}");
                let row = on_host(2, link, &client).run().passes().json().remove(0);
                assert_eq!([&row["device"], &row["remote_device"]], [device; 2], "{row}");
            }
        }
    }
}

#[test]
fn no_other_device_passes_in_place_of_the_named_one() {
    let (_server, port) = serve(on_host(1, "--fault sim1:down", "serve"));
    let call = |named| on_host(2, "", &format!("rc -e -n 9 --timeout 2 -p {port} {named}")).run();
    call("localhost/sim1").fails(&["port 1 of sim1 is DOWN"]);
    call("localhost/sim7").fails(&["offers no sim7, only sim0, sim1, sim2"]);
    call("localhost/sim2:2").fails(&["offers no sim2:2"]);
    for unreadable in ["localhost/", "/sim0", "localhost/sim0:x"] {
        call(unreadable).fails(&["is not HOST, HOST/DEVICE or HOST/DEVICE:PORT"]);
    }
    call("localhost/sim2").passes();
}

#[test]
fn a_server_offers_only_its_own_choice() {
    let (_server, port) = serve(on_host(1, "", "serve -d sim1"));
    on_host(2, "", &format!("ud -p {port} localhost/sim0"))
        .run()
        .fails(&["offers no sim0, only sim1"]);
}
