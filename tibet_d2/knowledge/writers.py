"""Models that answer a question in words: on this machine, or behind an endpoint."""

import os
import time
from typing import Any

import httpx
import torch
from PIL import Image
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    AutoProcessor,
    AutoTokenizer,
)

from ..console import say
from ..encoders.hub import fetch, load_pretrained
from ..errors import UserError, first_line
from ..hardware import best_device

KEY_VARIABLE = "TIBET_D2_API_KEY"  # our own, so that no other service's key is sent by accident
MAX_TOKENS = 64
RETRIED_STATUSES = 429, 502, 503, 504
MAX_ATTEMPTS = 6
MAX_RETRY_SECONDS = 120


def _part(auto_class: Any, name: str, setting: str) -> Any:
    return fetch(lambda: auto_class.from_pretrained(name, trust_remote_code=False), name, setting)


class LocalWriter:
    """An instruction-tuned language model, through transformers."""

    def __init__(self, name: str) -> None:
        config, self.tokenizer = (_part(x, name, "--llm") for x in (AutoConfig, AutoTokenizer))
        kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        self.model = load_pretrained(kind, name, "--llm")[0].to(best_device())

    def __call__(self, question: str) -> str:
        if self.tokenizer.chat_template:
            return _answer(self.model, self.tokenizer, _chat(self.tokenizer, question))
        return _answer(self.model, self.tokenizer, self.tokenizer(question, return_tensors="pt"))


class Captioner:
    """A vision-language chat model, through transformers."""

    def __init__(self, name: str) -> None:
        self.model = load_pretrained(AutoModelForImageTextToText, name, "--vlm")[0].to(
            best_device()
        )
        self.processor = _part(AutoProcessor, name, "--vlm")
        if not getattr(self.processor, "chat_template", None):
            raise UserError(f"{name} takes no questions. Give --vlm a chat model.")
        # Some would enlarge a crop and cut it into a dozen tiles.
        self.processor.image_processor.do_image_splitting = False

    def __call__(self, image: Image.Image, question: str) -> str:
        content = [{"type": "image", "image": image}, {"type": "text", "text": question}]
        return _answer(self.model, self.processor, _chat(self.processor, content))


def _chat(processor: Any, content: Any) -> Any:
    return processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )


@torch.no_grad()
def _answer(model: Any, processor: Any, inputs: Any) -> str:
    tokens = model.generate(**inputs.to(model.device), max_new_tokens=MAX_TOKENS, do_sample=False)
    start = 0 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    return processor.decode(tokens[0, start:], skip_special_tokens=True)


def _get_retry_delay(response: httpx.Response, attempt: int) -> float:
    """Return the seconds that ``Retry-After`` asks for, or else an exponential backoff."""
    stated = response.headers.get("Retry-After", "")
    return min(float(stated) if stated.isdecimal() else 2 ** (attempt - 1), MAX_RETRY_SECONDS)


class EndpointWriter:
    """A model behind an OpenAI-compatible ``url``, such as ``http://localhost:11434/v1``."""

    def __init__(self, name: str, url: str) -> None:
        self.name = name
        self.url = url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"

    def __call__(self, question: str) -> str:
        key = os.environ.get(KEY_VARIABLE, "").strip()
        body = {"model": self.name, "messages": [{"role": "user", "content": question}]}
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                response = httpx.post(self.url, json=body, headers=headers, timeout=300)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise UserError(f"--endpoint cannot be reached: {first_line(error)}") from error
            if response.status_code not in RETRIED_STATUSES or attempt == MAX_ATTEMPTS:
                break
            delay = _get_retry_delay(response, attempt)
            say(f"--endpoint answered {response.status_code}. Retrying in {delay:g} s.")
            time.sleep(delay)
        if not response.is_success:
            raise UserError(
                f"--endpoint answered {response.status_code} {response.reason_phrase}. Check its "
                f"address, the model's name in --llm, and the key in ${KEY_VARIABLE}."
            )
        try:
            return (response.json()["choices"][0]["message"]["content"] or "").strip()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise UserError("--endpoint did not answer as OpenAI's chat API does.") from error
