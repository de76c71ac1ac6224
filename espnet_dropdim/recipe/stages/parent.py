"""Stage 5 of a fine-tuning: a copy of the parent, and its vocabulary in place of a new one."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from espnet_dropdim.data.text import TextForm, moses_settings
from espnet_dropdim.inference.export import write_export
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.parent import Parent, content_of
from espnet_dropdim.recipe.steps import Step
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import copy_file, digest_files, read_table, write_lines
from espnet_dropdim.support.progress import log

CHARACTERS_SHOWN = 10


def _sides(layout: Layout) -> list[tuple[Path, TextForm]]:
    """Each text that the model trains on, with its form."""
    data, task, folder = layout.run.data, layout.run.task, layout.data(layout.base_set)
    output = (folder / layout.output_text, layout.output_form)
    source = (folder / layout.source_text, TextForm(data.src_lang, data.src_case, layout.text_rules))
    return [output] if task.speech else [source, output]


def _check_text_rules(path: Path, form: TextForm, parent: Parent) -> None:
    """Their versions differ for few languages, and there for few lines."""
    theirs = TextForm(form.lang, form.case, parent.model.preparation.text_rules)
    if form.case == "raw" or moses_settings(form.lang, form.version) == moses_settings(form.lang, theirs.version):
        return
    raw = read_table(path.with_name(f"text.raw.{form.lang}"))
    for key, line in read_table(path).items():
        if (other := theirs.prepare(raw[key])) != line:
            raise UserError(
                f"the model of --init_from and this work folder are from releases that tokenise {form.lang} "
                f"differently: {other!r} and {line!r}. Fine-tune in the model's own work folder, or train it again"
            )


def _coverage(path: Path, lang: str, bpe_model: Path) -> str:
    """What the vocabulary lacks of a text, in a sentence."""
    from espnet_dropdim.data.subwords import load_bpe

    bpe, lines = load_bpe(bpe_model), read_table(path).values()
    counts = Counter(character for line in lines for character in line if character != " ")
    lacking = Counter({character: n for character, n in counts.items() if bpe.unk_id() in bpe.encode(character)})
    if not lacking:
        return f"the parent's vocabulary lacks nothing (0% unknown) of the {lang} training text"
    affected = sum(not lacking.keys().isdisjoint(line) for line in lines)
    commonest = " ".join(character for character, _ in lacking.most_common(CHARACTERS_SHOWN))
    return (
        f"the parent's vocabulary lacks {100 * lacking.total() / counts.total():.3g}% of the characters of the {lang} "
        f"training text, in {affected} of {len(lines)} lines. They are unknown, and read as <unk>: {commonest}"
    )


def parents_vocabulary(layout: Layout, parent: Parent) -> Iterator[Step]:
    sides = _sides(layout)

    def copy_parent(folder: Path) -> None:
        write_export(parent.model.weights, None, folder)
        if content_of(parent.model) != parent.content:
            raise UserError(f"{parent.model.weights} has changed since this run was started; start it again")

    def build(folder: Path) -> None:
        copy_file(layout.parent_copy / "bpe.model", folder / "bpe.model")
        write_lines(folder / "tokens.txt", parent.model.config["token_list"])
        for path, form in sides:
            _check_text_rules(path, form, parent)
        notes = [_coverage(path, form.lang, folder / "bpe.model") for path, form in sides]
        write_lines(folder / "coverage.txt", notes)
        for note in notes:
            log.info("  %s", note)

    yield Step(layout.parent_copy, parent.content, copy_parent)
    yield Step(layout.tokens, (parent.content, digest_files(path for path, _ in sides)), build)
