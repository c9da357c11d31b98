"""The typed models of the payloads that the YAML declares."""

from fedify_netlify.backend_api.typescript import MARK
from fedify_netlify.config import Site
from fedify_netlify.payloads.declared import MODELS_PACKAGE, DeclaredTask, declared_tasks
from fedify_netlify.payloads.json_schemas import user_validator

# These stay `str`: pydantic's own types would rewrite the text, or need another package.
_PLAIN_FORMATS = (
    "email uri uri-reference hostname ipv4 ipv6 ipv4-network ipv6-network uuid uuid1 uuid2 uuid3 "
    "uuid4 uuid5 password path ulid binary byte"
)


def task_model_files(site: Site) -> dict[str, str]:
    """Paths from the project root, and their text."""
    tasks = {task.module: task for task in declared_tasks(site)}
    if not tasks:
        return {}
    sources = {"__init__": "", **{module: _source(task) for module, task in tasks.items()}}
    return {f"{MODELS_PACKAGE}/{name}.py": f"# {MARK}\n{text}" for name, text in sources.items()}


def _source(task: DeclaredTask) -> str:
    from fedify_netlify.codegen.models import render_models
    from fedify_netlify.export.schema_bundle import bundled_schema

    user_validator(task.schema)
    return render_models(
        task.schema,
        bundled_schema(task.schema, task.class_name),
        class_name=task.class_name,
        generate_schema_validators=True,
        strict_types=["str", "int", "float", "bool"],
        type_mappings=[f"string+{name}=string" for name in _PLAIN_FORMATS.split()],
    )
