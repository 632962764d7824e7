//! The monitor, with a real Prometheus and the alert rules of the examples.

use super::*;
use std::time::Instant;

fn prometheus(folder: &Folder, port: u16, target: u16) -> Process {
    let config = format!(
        "global: {{scrape_interval: 2s, evaluation_interval: 2s}}\n\
         rule_files: [{ROOT}/examples/cluster/alerts.yml]\n\
         scrape_configs: [{{job_name: fabric, static_configs: [{{targets: ['127.0.0.1:{target}']}}]}}]\n"
    );
    Line::new(format!("{ROOT}/target/prometheus"))
        .args(&format!("--config.file={}", folder.write("prometheus.yml", &config)))
        .args(&format!(
            "--storage.tsdb.path={} --web.listen-address=127.0.0.1:{port}",
            folder.path("data")
        ))
        .start()
}

#[test]
fn a_bad_link_fires_an_alert_and_a_stopped_host_does_not() {
    let [leaves, spines, each] = shape();
    for turn in 0..runs(1) {
        let folder = Folder::new();
        let [port, web] = [(); 2].map(|()| free_port());
        let mut head =
            tool(&format!("mesh --monitor --hosts host[1-{}] --timeout 30", leaves * each))
                .args(&format!("--listen {port} --topology {}", cables(&folder)))
                .start();
        let _prometheus = prometheus(&folder, web, port);
        let query = |text: &str| {
            let promtool = Line::new(format!("{ROOT}/target/promtool"));
            promtool.args(&format!("query instant http://127.0.0.1:{web}")).arg(text).run().stdout
        };
        has_printed(&mut head, "monitoring");
        let all = format!("sum(pingpong_monitor_switch_link_probed) == {}", 2 * leaves * spines);
        wait_until("every link is probed", || query(&all).contains("=>"));

        on("host2", "rank=$(pidof ibv_pingpong); kill -STOP $rank; sleep 12; kill -CONT $rank")
            .run()
            .passes();
        std::thread::sleep(Duration::from_secs(5));
        assert!(!head.peek().stdout.contains("suspect"), "{}", head.peek());

        let ends =
            [format!("leaf{}", turn / 2 % leaves + 1), format!("spine{}", turn % spines + 1)];
        let loss = if turn % 2 == 0 { "loss 5%" } else { "loss 100%" };
        let _fault = Planted::netem(&ends[0], &ends[1], loss);
        let planted = Instant::now();
        has_printed(&mut head, "suspect");
        println!("{loss}: named after {:.1?}", planted.elapsed());
        let firing = "ALERTS{alertstate='firing'}";
        wait_until("an alert fires", || query(firing).contains("RdmaPart"));
        let alerts = query(firing);
        assert_eq!(alerts.matches("=>").count(), 1, "{alerts}");
        // On two leaves, every flow over this link crosses one other, which the alert may name.
        let log = head.peek().stdout;
        assert!(
            alerts.contains(&ends[1]) && log.contains(&format!("{} port {}", ends[0], ends[1])),
            "{alerts}{log}"
        );
        print!("{log}");
    }
}
