//! `FLB_ENV`. It is no differential case, since a converted file asks for the variables.

use crate::support::process::run;
use crate::support::server::{folder_with, logweir};

const PIPELINE: &str = "\
@SET token=hunter2
@SET blank=${NOT_SET_ANYWHERE}
[INPUT]
    name forward
[FILTER]
    name lua
    match *
    script env.lua
    call f
[OUTPUT]
    name stdout
";
const SCRIPT: &str =
    "assert(FLB_ENV.token == 'hunter' .. 2 and not FLB_ENV.blank and not FLB_ENV.PATH)
assert(FLB_ENV.HOSTNAME)
function f() end";

#[test]
fn a_script_gets_the_files_variables_and_convert_does_not_print_them() {
    let folder = folder_with(&[("main.conf", PIPELINE), ("env.lua", SCRIPT)]);
    let program = || {
        let mut command = logweir();
        command.current_dir(&folder).env_remove("HOSTNAME");
        command
    };
    run(program().args(["check", "main.conf"]), "").expect_success();
    let converted = run(program().args(["convert", "main.conf"]), "").expect_success();
    assert!(!converted.contains("hunter2"), "{converted}");
    std::fs::write(folder.path().join("weir.yaml"), converted).unwrap();
    run(program().env("TOKEN_1", "hunter2").args(["check", "weir.yaml"]), "").expect_success();
}
