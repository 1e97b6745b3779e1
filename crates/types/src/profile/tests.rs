use super::*;
use crate::file::{self, FileError};

fn read(text: &str) -> Result<Profile, FileError> {
    Profile::from_file("mine", &file::parse("mine.toml", text)?)
}

#[test]
fn every_built_in_profile_is_valid() {
    for (name, _) in Profile::BUILT_IN {
        assert_eq!(Profile::builtin(name).unwrap().name, *name);
    }
}

#[test]
fn the_default_profile_has_everything() {
    let profile = Profile::builtin("default").unwrap();
    assert_eq!(profile.features, Feature::ALL);
    assert_eq!(profile.wqe.max_ud_sge, profile.limits.max_sge - 3);
    assert_eq!(profile.port.mbps(), 100_000);
    assert!(profile.port.gids.len() < profile.port.gid_tbl_len as usize);
    let limits = format!("{:?}", profile.limits);
    assert!(!limits.contains(": 0"), "a limit is unset: {limits}");
}

#[test]
fn a_file_changes_only_what_it_names() {
    let mine = read("extends = 'e810'\nwith = ['uc']\n[limits]\nmax_qp = 100").unwrap();
    let mut expected = Profile::builtin("e810").unwrap();
    expected.name = "mine".into();
    expected.features.insert(0, Feature::Uc);
    expected.limits.max_qp = 100;
    assert_eq!(mine, expected);
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = "extends = \"rxe\"\nack_timeout_floor = 9\nscatter_to_cqe = true\n\
                 [limits]\nmax_qp_wr = 4096\n[port]\nmax_mtu = 2048\nlink_layer = \"infiniband\"\n";
    for untidy in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean
            .replace("rxe", "RXE")
            .replace("infiniband", "InfiniBand"),
        clean.replace("true", "True"),
        clean.replace("4096", "\"4KiB\"").replace("2048", "'2k'"),
        clean.replace("4096", "4k").replace("2048", "2 KiB"),
        clean.replace("= 9", "= 2ms"),
        clean.replace('"', ""),
    ] {
        assert_eq!(read(&untidy), Ok(read(clean).unwrap()), "{untidy}");
    }
}

#[test]
fn inherited_limits_follow_a_lowered_one() {
    let few = read("[limits]\nmax_sge = 4").unwrap();
    assert_eq!((few.limits.max_sge_rd, few.wqe.max_ud_sge), (4, 4));
    let small = read("[wqe]\nmax_descriptor = 256").unwrap();
    assert_eq!((small.limits.max_sge, small.wqe.max_inline), (14, 220));
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    for (text, expected) in [
        (
            "\n[limits]\nmax_qps = 1",
            r#"3: max_qps: unknown key; did you mean "max_qp"?"#,
        ),
        (
            "[limit]\nmax_qp = 1",
            r#"1: limit: unknown key; did you mean "limits"?"#,
        ),
        ("max_inline = 1", "1: max_inline: belongs under [wqe]"),
        (
            "[port]\nextends = 'rxe'",
            "2: extends: belongs above the first section",
        ),
        (
            "extends = 'conectx6'",
            r#"1: extends: the profile "conectx6" is unknown; did you mean "connectx6"?"#,
        ),
        (
            "without = [\n'uc',\n'atomic']",
            r#"3: without: "atomic" is unknown; did you mean "atomics"?"#,
        ),
        ("without = ['ud']", r#"1: without: "multicast" needs "ud""#),
        ("without = 'uc'", "1: without: expected a list"),
        ("# nothing", " the file sets nothing"),
        ("limits = 3", "1: limits: expected a table"),
        (
            "[limits]\nmax_qp = [1]",
            "2: max_qp: expected a single value, found a list",
        ),
        (
            "[limits]\nmax_qp = true",
            r#"2: max_qp: "true" is not a whole number"#,
        ),
        (
            "[limits]\nmax_qp = -1",
            r#"2: max_qp: "-1" is not a whole number"#,
        ),
        (
            "[limits]\nmax_qp = 1M",
            "2: max_qp: 1048576 is not within 1 to 262144",
        ),
        ("[limits]\nmax_qp = 1,024", "2: "),
        ("[limits]\nmax_qp =\n", "2: "),
        ("[limits]\nmax_qp = 1\nmax_qp = 2", "3: duplicate key"),
        (
            "[limits]\nmax_sge = 63",
            "2: max_sge: 63 is not within 1 to 62, given wqe.max_descriptor",
        ),
        (
            "[wqe]\nmax_descriptor = 1000",
            "2: max_descriptor: 1000 is not a multiple of 16",
        ),
        (
            "[port]\nmax_mtu = 1500",
            "2: max_mtu: 1500 is not one of 256, 512, 1024, 2048, 4096",
        ),
        (
            "[port]\nlane_rate = '7Gb/s'",
            "2: lane_rate: 7 Gb/s is not one of 2.5 Gb/s, ",
        ),
        (
            "[port]\nrate_divisors = [0]",
            "2: rate_divisors: 0 is not within",
        ),
        (
            "[port]\nrate_steps = ['200Gb/s']",
            "2: rate_steps: is faster than the port",
        ),
        (
            "[port]\ngid_tbl_len = 2",
            "2: gid_tbl_len: 2 is not within 4 to 1024, given port.gids",
        ),
    ] {
        let error = read(text).unwrap_err().0;
        assert!(
            error.starts_with(&format!("mine.toml:{expected}")),
            "{text}: {error}"
        );
    }
}

#[test]
fn an_invisible_character_is_named() {
    let error = read("extends\u{a0}= 'rxe'").unwrap_err().0;
    assert!(error.ends_with("has the character U+00A0)"), "{error}");
}
