//! `berth completions`.

use crate::run::{assert_has, berth, shell};

#[test]
fn completions_offer_commands_and_flags() {
    for name in ["zsh", "fish", "powershell", "elvish"] {
        assert_has(&berth(&format!("completions {name}")).exits(0), "drain-check");
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("berth.bash"), berth("completions bash").exits(0)).unwrap();
    let complete = |words: &str| {
        let script = format!(
            r#"set +eu; . ./berth.bash; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _berth berth "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD-1]}}"; echo "${{COMPREPLY[*]}}""#
        );
        shell(&script, folder.path()).exits(0)
    };
    assert_eq!(complete("berth dr"), "drain-check\n");
    assert_eq!(complete("berth fit --ap"), "--apart\n");
}
