//! Profiles from the output of `ibv_devinfo -v`, and profiles with mistakes.

use std::collections::BTreeMap;

use softhca_types::Profile;

use crate::harness::{Sandbox, checkout};

fn devinfo(sandbox: &Sandbox, options: &str) -> String {
    let outcome = sandbox.run(&format!("{options} -- ibv_devinfo -v"));
    outcome.success().stdout
}

#[test]
fn a_dump_of_each_built_in_profile_imports_to_the_same_device() {
    let sandbox = Sandbox::new();
    // The board is the profile's name, and an imported InfiniBand port has no IP GIDs.
    let figures = |dump: &str| {
        let varies = |line: &str| {
            line.contains("board_id") || line.contains("GID[") && !line.contains("RoCE")
        };
        Vec::from_iter(dump.lines().filter(|line| !varies(line))).join("\n")
    };
    for (name, _) in Profile::BUILT_IN {
        let dump = devinfo(&sandbox, &format!("--profile {name}"));
        sandbox.write("dump.txt", &dump);
        let import = sandbox
            .execute("softhca profiles import dump.txt")
            .success();
        assert!(!import.stderr.contains("lowered"), "{import}");
        sandbox.write("mine.toml", import.stdout);
        for file in ["dump.txt", "mine.toml"] {
            let again = devinfo(&sandbox, &format!("--profile {file}"));
            assert_eq!(figures(&again), figures(&dump), "{name}");
        }
    }
}

#[test]
fn windows_follow_the_driver_where_its_flags_are_wrong() {
    let sandbox = Sandbox::new();
    for (name, vendor, flags, has_windows) in [
        ("bnxt_re0", 0x14e4, 1 << 17 | 1 << 24, false),
        ("hns_0", 0x19e5, 0, true),
        ("other0", 0x1234, 1 << 17, true),
        ("other0", 0x1234, 0, false),
    ] {
        let dump =
            format!("hca_id: {name}\nvendor_id: {vendor:#x}\ndevice_cap_flags: {flags:#x}\n");
        sandbox.write("dump.txt", dump);
        let import = sandbox
            .execute("softhca profiles import dump.txt")
            .success();
        assert_eq!(import.stdout.contains("mw-type-1"), has_windows, "{import}");
    }
}

#[test]
fn the_figures_of_public_dumps_come_back_from_the_device() {
    let text = std::fs::read_to_string(checkout("fixtures/dumps/public.toml")).unwrap();
    let dumps: BTreeMap<String, BTreeMap<String, String>> = toml::from_str(&text).unwrap();
    assert_eq!(dumps.len(), 16);
    let pairs = |text: &str| {
        let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        Vec::from_iter(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())))
    };
    let sandbox = Sandbox::new();
    let all = dumps.iter().map(|(name, dump)| {
        let lines = pairs(&dump["shown"])
            .into_iter()
            .map(|(key, value)| format!("\t{key}:\t\t{value}\n"));
        format!("hca_id:\t{name}\n{}", String::from_iter(lines))
    });
    sandbox.write("all.txt", String::from_iter(all));
    for (name, dump) in &dumps {
        let outcome = sandbox
            .run(&format!("--profile all.txt:{name} -- ibv_devinfo -v"))
            .success();
        let kept = BTreeMap::from_iter(pairs(&dump["kept"]));
        for (key, shown) in pairs(&dump["shown"]) {
            if !key.starts_with("vendor_") && !key.starts_with("device_cap_") {
                let value = outcome.field(&key).split(' ').next().unwrap();
                assert_eq!(value, kept.get(&key).unwrap_or(&shown), "{name}: {key}");
            }
        }
        assert!(
            kept.keys().all(|key| outcome.stderr.contains(key)),
            "{outcome}"
        );
    }
    let refused = sandbox.run("--profile all.txt -- true").exits_with(125);
    refused.says("several devices; choose one of cxgb3_0, erdma_0,");
    let import = |device| {
        sandbox.execute(&format!(
            "softhca profiles import all.txt --device {device}"
        ))
    };
    import("qedr0")
        .success()
        .says("softhca: lowered max_cqe from 8388480 to 4194303");
    import("mlx4_2").success().says("extends = \"connectx3\"");
    import("qedr1").exits_with(125).says("no device \"qedr1\"");
}

#[test]
fn a_dump_reads_the_same_however_it_was_pasted() {
    let sandbox = Sandbox::new();
    let dump = devinfo(&sandbox, "--profile connectx5");
    let import = |text: &str| {
        sandbox.write("pasted", text);
        sandbox.execute("sh -c 'softhca profiles import - <pasted'")
    };
    let clean = import(&dump).success().stdout;
    let each_line = |change: fn(&str) -> String| String::from_iter(dump.lines().map(change));
    for pasted in [
        dump.replace('\t', "        "),
        dump.replace('\t', "\u{a0} "),
        format!("\u{feff}{}", dump.replace('\n', "\r\n")),
        format!(
            "Here it is:\n```console\n[me@host ~]$ ibv_devinfo -v\n{dump}[me@host ~]$\n```\nAny idea?"
        ),
        each_line(|line| format!("{}\n\n", line.trim())),
        each_line(|line| format!("> > {line} # a remark\n")),
        dump.replace(", RoCE v1", "").replace(", RoCE v2", ""),
        dump.replace(
            "\tnum_comp",
            "\tlog max atomic inline\t5\n\ttm_caps:\n\tmax_sge:\t1\n\tnum_comp",
        ),
    ] {
        assert_eq!(import(&pasted).success().stdout, clean, "{pasted}");
    }

    let torn = import(&dump[..dump.find("32768").unwrap() + 2]).success();
    assert!(!torn.stdout.contains("max_qp_wr ="), "{torn}");
    torn.says("max_qp = 262144")
        .says("left out \"max_qp_wr\"")
        .says("for what this dump lacks: ");
    import("No IB devices found\n")
        .exits_with(125)
        .says("is not the output of `ibv_devinfo -v`");
}

#[test]
fn a_bad_profile_gets_all_its_errors_at_once() {
    let sandbox = Sandbox::new();
    let lines = [
        "vendor_id = 5",
        "without = ['atomic', 'windows']",
        "max_qp = 1",
        "[limits]",
        "max_qp_wrs = 1",
        "max_cqe = 1G",
        "[port]",
        "max_mtu = 1500",
        "pkeys = [0x8001]",
    ];
    sandbox.write("mine.toml", lines.join("\n"));
    let refused = sandbox
        .execute("softhca profiles mine.toml")
        .exits_with(125);
    let expected = [
        "1: vendor_id: unknown key; the keys here are: extends, ",
        "2: without: \"atomic\" is unknown",
        "2: without: \"windows\" is unknown",
        "3: max_qp: belongs under [limits]",
        "5: max_qp_wrs: unknown key; did you mean \"max_qp_wr\"?",
        "6: max_cqe: 1073741824 is not within",
        "8: max_mtu: 1500 is not one of",
        "9: pkeys: starts with 0xffff",
    ];
    assert_eq!(refused.stderr.lines().count(), expected.len(), "{refused}");
    for (line, expected) in refused.stderr.lines().zip(expected) {
        assert!(
            line.starts_with(&format!("softhca: mine.toml:{expected}")),
            "{refused}"
        );
    }
}
