create or replace view examples as
select named.dataset, r.* exclude (checksum)
from (select dataset, dataset_id from imports union select dataset, dataset_id from experiment_datasets) named
join dataset_rows r using (dataset_id);
comment on view examples is 'One row per row of an imported or an experiment''s dataset, before sampling';

-- Grouped, so that DuckDB drops the join from queries that read no prompt.
create or replace view prompt_texts as
select experiment, dataset, example_id, any_value(prompt) as prompt from prompts group by all;
comment on view prompt_texts is 'One row per prompt of an experiment: its text alone';
