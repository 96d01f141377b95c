"""The JSON bodies of the endpoints, their size limits, and their OpenAPI schema.

A request field's description completes the sentence "<field> must be ..." in an error message.
"""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import (
    AfterValidator,
    AliasChoices,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    with_config,
)

from tagrec_cli import __version__
from tagrec_cli.serving.errors import RequestError
from tagrec_cli.support.errors import suggest_name

MAX_BODY_BYTES = 2**20
MAX_N = 1000
MAX_STRING_LENGTH = 1000
MAX_HISTORY_ITEMS = 1000
MAX_LIST_LENGTH = 100  # of tags, comparisons, quotas and context features

_STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
_ID = f"an id (an integer, or a string of at most {MAX_STRING_LENGTH:,} characters)"

Text = Annotated[str, Field(max_length=MAX_STRING_LENGTH)]
Id = Text | int
Count = Annotated[int, Field(ge=1)]
IdList = Annotated[list[Id], Field(fail_fast=True)]
History = Annotated[IdList, Field(max_length=MAX_HISTORY_ITEMS)]
ShortList = Annotated[IdList, Field(max_length=MAX_LIST_LENGTH)]
SingleId = (
    Id
    | Annotated[IdList, Field(min_length=1, max_length=1), AfterValidator(lambda ids: ids[0])]
    | None
)


def _describe_ids(max_length: int, suffix: str = "") -> Any:
    return Field(description=f"{_ID} or a list of at most {max_length:,} ids{suffix}")


def _describe_single_id(*names: str) -> Any:
    return Field(description=f"{_ID}, one per request", validation_alias=AliasChoices(*names))


Flag = Annotated[bool, Field(description="true or false")]
ItemIds = Annotated[Id | IdList, Field(description=f"{_ID} or a list of ids")]
TagIds = Annotated[Id | ShortList, _describe_ids(MAX_LIST_LENGTH)]


class TopKBody(TypedDict, total=False):
    """The length of the list, and the filtering rules."""

    n: Annotated[int, Field(ge=1, le=MAX_N, description=f"an integer from 1 to {MAX_N:,}")]
    only: Annotated[Id | IdList | None, Field(description=f"{_ID} or a list of ids")]
    exclude: ItemIds
    with_tags: TagIds
    without_tags: TagIds
    where: Annotated[
        Text | Annotated[list[Text], Field(max_length=MAX_LIST_LENGTH, fail_fast=True)] | None,
        Field(
            description=f'a comparison such as "price<30" or a list of at most {MAX_LIST_LENGTH}'
        ),
    ]
    max_per: Annotated[
        Annotated[dict[Text, Count], Field(max_length=MAX_LIST_LENGTH, fail_fast=True)] | None,
        Field(description='an object of positive counts by attribute, such as {"brand": 2}'),
    ]


@with_config(_STRICT)
class RecommendBody(TopKBody, total=False):
    """The arguments of `Recommender.recommend`, for one user."""

    user: Annotated[SingleId, _describe_single_id("user", "users")]
    items: Annotated[
        Id
        | History
        | Annotated[dict[Text, float], Field(max_length=MAX_HISTORY_ITEMS, fail_fast=True)]
        | None,
        _describe_ids(MAX_HISTORY_ITEMS, ", or an object of values by id"),
    ]
    tags: Annotated[
        Id
        | ShortList
        | Annotated[dict[Text, float], Field(max_length=MAX_LIST_LENGTH, fail_fast=True)]
        | None,
        _describe_ids(MAX_LIST_LENGTH, ", or an object of counts by tag"),
    ]
    basket: Annotated[Id | History | None, _describe_ids(MAX_HISTORY_ITEMS)]
    anonymous: Flag
    fallback: Flag
    context: Annotated[
        Annotated[dict[Text, Id | float | bool], Field(max_length=MAX_LIST_LENGTH, fail_fast=True)]
        | None,
        Field(description='an object of values by context feature, such as {"device": "phone"}'),
    ]
    diversity: Annotated[float, Field(ge=0, le=1, description="a number from 0 to 1")]
    explain: Flag
    tags_for: Annotated[SingleId, _describe_single_id("tags_for")]


@with_config(_STRICT)
class SimilarBody(TopKBody, total=False):
    """The arguments of `Recommender.similar`, for one item, user or tag."""

    items: Annotated[SingleId, _describe_single_id("items", "item")]
    users: Annotated[SingleId, _describe_single_id("users", "user")]
    tags: Annotated[SingleId, _describe_single_id("tags", "tag")]


class TopKResult(TypedDict):
    """The ids and their scores, best first."""

    items: list[str]
    scores: list[float]
    explanations: NotRequired[list[dict[str, Any]]]


class Health(TypedDict):
    """The model that is being served. It is degraded if the model file could not be reloaded."""

    status: Literal["ok", "degraded"]
    model: str
    user_count: int
    item_count: int
    loaded_at: str
    reload_count: int
    reload_error: str | None


class Problem(TypedDict):
    """Why a request was rejected, and the field at fault."""

    error: str
    field: str | None


class BodyParser:
    """Parses JSON into the arguments that `body_type` declares."""

    def __init__(self, body_type: type[Any]) -> None:
        adapter = TypeAdapter(body_type)
        self.schema = adapter.json_schema()
        self._validate_json = adapter.validator.validate_json

    def parse(self, body: bytes) -> dict[str, Any]:
        """Return the arguments in `body`, or raise a `RequestError` for the first invalid one."""
        try:
            return self._validate_json(body)
        except ValidationError as error:
            details = error.errors(include_url=False, include_context=False)[0]
        if not details["loc"]:
            raise RequestError(f"The body must be a JSON object. {details['msg']}.", "body")
        field = str(details["loc"][0])[:MAX_LIST_LENGTH]
        properties = self.schema["properties"]
        if details["type"] == "extra_forbidden":
            advice = suggest_name(field, properties)
            raise RequestError(f"The field '{field}' is unknown or repeated. {advice}", field)
        name = next(name for name in (field, f"{field}s", field[:-1]) if name in properties)
        expected = properties[name]["description"]
        raise RequestError(f"{field} must be {expected}, not {details['input']!r:.60}.", field)


RECOMMEND_PARSER = BodyParser(RecommendBody)
SIMILAR_PARSER = BodyParser(SimilarBody)


def build_openapi_schema() -> dict[str, Any]:
    """Return the OpenAPI document of the endpoints."""

    def describe_content(schema: dict[str, Any]) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schema}}}

    def describe_response(body_type: type[Any], description: str) -> dict[str, Any]:
        return {"description": description} | describe_content(TypeAdapter(body_type).json_schema())

    def describe_search(name: str, summary: str, parser: BodyParser) -> dict[str, Any]:
        """Describe a POST operation that returns a top-k list."""
        responses = {
            "200": describe_response(TopKResult, "The top-k list."),
            "404": describe_response(Problem, "The model does not know an id."),
            "413": describe_response(Problem, f"The body exceeds {MAX_BODY_BYTES:,} bytes."),
            "422": describe_response(Problem, "The body or one of its fields is invalid."),
        }
        body = {"required": True} | describe_content(parser.schema)
        return {
            "operationId": name,
            "summary": summary,
            "requestBody": body,
            "responses": responses,
        }

    health = {
        "operationId": "health",
        "summary": "Describe the model that is being served.",
        "responses": {"200": describe_response(Health, "The server is answering requests.")},
    }
    recommend = describe_search("recommend", "Recommend items for one user.", RECOMMEND_PARSER)
    similar = describe_search("similar", "Find similar items, users or tags.", SIMILAR_PARSER)
    return {
        "openapi": "3.1.0",
        "info": {"title": "tagrec", "version": __version__},
        "paths": {
            "/recommend": {"post": recommend},
            "/similar": {"post": similar},
            "/health": {"get": health},
        },
    }
