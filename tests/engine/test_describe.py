import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from tibet_d2.engine import describe
from tibet_d2.knowledge import writers
from tibet_d2.knowledge.compose import drop_misleading, extract_description
from tibet_d2.knowledge.species import Species, read_species
from tibet_d2.knowledge.writers import MAX_TOKENS, LocalWriter


@pytest.fixture
def server(monkeypatch):
    """A chat endpoint on loopback, which numbers its answers and keeps what it was sent."""
    state = SimpleNamespace(requests=[], answers_left=99, statuses=[], replies=[], delays=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append((self.path, self.headers["Authorization"], body))
            state.answers_left -= 1
            status = 200 if state.answers_left >= 0 else 429
            self.send_response(status := state.statuses.pop(0) if state.statuses else status)
            if status == 503:
                self.send_header("Retry-After", "7")
            self.end_headers()
            text = f"**Answer** {len(state.requests)}: brown. Is there anything else?"
            text = state.replies.pop(0) if state.replies else text
            self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]}).encode())

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(writers, "time", SimpleNamespace(sleep=state.delays.append))
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        state.args = "--llm", "big", "--endpoint", f"http://127.0.0.1:{http.server_port}/v1/"
        yield state
        http.shutdown()


def test_a_rerun_adds_species_and_keeps_corrections(command, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for another service")
    file = tmp_path / "species.yaml"
    assert command("describe", "--species", "okapi, kiang", "--out", file, *server.args) == 0
    okapi, kiang = read_species(file)
    assert (okapi.appearance, okapi.habitat) == (("Answer 1: brown",), ("Answer 2: brown",))
    assert "big" in okapi.written_by and kiang.scientific_name == "Equus kiang"
    assert [r[:2] for r in server.requests] == [("/v1/chat/completions", None)] * 2

    text = file.read_text().replace("'Answer 1: brown'", "striped legs  # seen in 2019")
    file.write_text(text)
    monkeypatch.setenv("TIBET_D2_API_KEY", "secret")
    assert command("describe", "--species", "Okapi, bongo", "--out", file, *server.args) == 0
    assert file.read_text().startswith(text) and "striped legs" in text
    assert [s.name for s in read_species(file)] == ["okapi", "kiang", "bongo"]
    assert server.requests[-1][1] == "Bearer secret" and "secret" not in file.read_text()


def test_a_failing_endpoint_loses_no_finished_entry(command, server, tmp_path):
    server.answers_left, file = 3, tmp_path / "species.yaml"
    assert "429" in command("describe", "--species", "okapi, bongo", "--out", file, *server.args)
    assert [s.name for s in read_species(file)] == ["okapi"]


def test_a_busy_endpoint_is_retried_with_backoff(command, server, tmp_path):
    server.statuses, file = [429, 429, 503], tmp_path / "species.yaml"
    assert command("describe", "--species", "okapi", "--out", file, *server.args) == 0
    assert server.delays == [1, 2, 7] and read_species(file)[0].appearance == ("Answer 4: brown",)
    server.statuses = [401]
    assert "401" in command("describe", "--species", "bongo", "--out", file, *server.args)
    assert len(server.delays) == 3


def test_a_reply_that_describes_nothing_is_never_stored(command, server, tmp_path):
    server.replies, file = ["Sure!", None, "A brown coat.", "Forest."], tmp_path / "species.yaml"
    assert command("describe", "--species", "okapi", "--out", file, *server.args) == 0
    server.replies = [""] * 3
    assert "no description of bongo" in command(
        "describe", "--species", "bongo", "--out", file, *server.args
    )
    assert [(x.appearance, x.habitat) for x in read_species(file)] == [
        (("A brown coat",), ("Forest",))
    ]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Sure! The okapi is brown. It has stripes.", "The okapi is brown"),
        ("Certainly, here is one sentence:\n\n- The okapi is brown.", "The okapi is brown"),
        ("OK. I'd be glad to help. Okapis are brown.", "Okapis are brown"),
        ("## Okapi\nSure-footed and brown.", "Sure-footed and brown"),
        ("<think>It is brown.</think>Ivory stripes.", "Ivory stripes"),
        *((x, "") for x in ("", "...", "Sure!", "Of course", "<think>Hm. It", "Which okapi?")),
        ("That's a great question! Hi there! The okapi is brown.", "The okapi is brown"),
        *((x, "") for x in ("Great!", "Sure, no problem at all!", "My apologies, but no.")),
        ("I'm sorry, but I cannot describe that.", ""),
    ],
)
def test_the_first_descriptive_sentence_is_extracted(reply, expected):
    assert extract_description(reply) == expected


def test_captions_of_crops_reach_the_language_model_but_photos_do_not(
    command, server, synthetic, tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(describe, "Captioner", lambda name: lambda crop, q: f"{crop.size} pixels")
    assert command("describe", synthetic, "--out", tmp_path / "s.yaml", *server.args, *tiny) == 0
    questions = [body["messages"][0]["content"] for *_, body in server.requests]
    assert len(questions) == 12 and sum("pixels" in q for q in questions) == 6
    assert max(map(len, questions)) < 300
    assert len(read_species(tmp_path / "s.yaml")) == 3


def test_descriptions_closer_to_another_species_are_dropped():
    vectors = {"stripes": [0.9, 0.1], "The animal has a trunk": [0.4, 0.6], "plains": [0.6, 0.4]}
    clip = SimpleNamespace(embed_text=lambda texts: torch.tensor([vectors[x] for x in texts]))
    zebra = Species("zebra", appearance=("stripes", "The Zebra has a trunk"), habitat=("plains",))
    kept = drop_misleading(zebra, 0, torch.eye(2), clip)
    assert (kept.appearance, kept.habitat) == (("stripes",), ("plains",))


@pytest.mark.parametrize("template", [None, "{{ messages[0].content }} yak"])
def test_a_local_model_gives_only_its_own_words(tmp_path, template):
    words = Tokenizer(models.WordLevel({"brown": 0, "yak": 1}, "yak"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": None, "eos_token_id": None}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=2, **sizes))
    model.lm_head.weight.data.zero_()  # so that it always says the first word
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path)
    assert LocalWriter(str(tmp_path))("describe the yak").split() == ["brown"] * MAX_TOKENS
