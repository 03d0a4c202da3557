//! Limits, pagination and changes of embedding space.

use nirmatch::gallery::{
    CollectionSettings, Enrollment, Error, Gallery, MAX_METADATA_BYTES, MAX_PHOTOS, Metadata,
    NewPhoto, SubjectFilter,
};
use nirmatch::types::template::{Metric, Template};

use super::{
    ALL_SUBJECTS, DEFAULT_COLLECTION, DIMENSION, TestDatabase, build_enrollment,
    build_metadata_change, enroll_range, generate_photo,
};

on_both_databases!(
    write_exceeding_limit_changes_nothing,
    pagination_is_stable_under_writes,
    subjects_are_filtered_by_id_substring,
    new_space_is_searchable_only_after_reembedding,
    auxiliary_templates_are_returned_for_shortlist_or_export,
);

async fn write_exceeding_limit_changes_nothing(database: TestDatabase) {
    let gallery = database.open().await;
    let build_metadata =
        |key: &str, size_bytes| Metadata::from([(key.to_owned(), "x".repeat(size_bytes))]);
    let enroll = |metadata, photos| {
        let base_enrollment = build_enrollment(&gallery, DEFAULT_COLLECTION, "ann", photos);
        gallery.enroll(Enrollment { metadata, ..base_enrollment })
    };
    let photos = (0..MAX_PHOTOS as u64).map(generate_photo).collect();
    let full = enroll(build_metadata("a", MAX_METADATA_BYTES - 1), photos).await.unwrap();

    let extra_photo_result = enroll(build_metadata("a", 1), vec![generate_photo(1000)]).await;
    assert!(matches!(extra_photo_result, Err(Error::TooManyPhotos(101))));
    let oversized_result = enroll(build_metadata("b", 0), vec![]).await;
    assert!(matches!(oversized_result, Err(Error::MetadataTooLarge(16_385))));
    let oversized_result = gallery.update_subject(
        DEFAULT_COLLECTION,
        "ann",
        build_metadata_change(build_metadata("b", 0), vec![]),
    );
    assert!(matches!(oversized_result.await, Err(Error::MetadataTooLarge(16_385))));
    let enroll_template = |values| {
        let template = Template::from_stored(values, Metric::Cosine);
        enroll(build_metadata("a", 1), vec![NewPhoto { template, ..generate_photo(0) }])
    };
    assert!(matches!(
        enroll_template(vec![1.0; 3]).await,
        Err(Error::TemplateDimensionMismatch { expected: DIMENSION, actual: 3 })
    ));
    let non_finite_result = enroll_template(vec![f32::NAN; DIMENSION]).await;
    assert!(matches!(non_finite_result, Err(Error::NonFiniteTemplate)));

    let retry = enroll(Metadata::new(), vec![generate_photo(0)]).await.unwrap();
    assert_eq!((retry.is_photo_added, &retry.subject), (vec![false], &full.subject));
    assert_eq!(gallery.get_subject(DEFAULT_COLLECTION, "ann").await.unwrap(), full.subject);
}

async fn pagination_is_stable_under_writes(database: TestDatabase) {
    let gallery = database.open().await;
    enroll_range(&gallery, DEFAULT_COLLECTION, 0..6).await;
    let first = gallery.list_subjects(DEFAULT_COLLECTION, &ALL_SUBJECTS, "", 3).await.unwrap();
    for id in ["0", "2", "3"] {
        gallery.delete_subject(DEFAULT_COLLECTION, id).await.unwrap();
    }
    enroll_range(&gallery, DEFAULT_COLLECTION, 6..7).await;
    let second = gallery
        .list_subjects(DEFAULT_COLLECTION, &ALL_SUBJECTS, &first.next_page_token, 3)
        .await
        .unwrap();
    let ids = first.subjects.iter().chain(&second.subjects);
    assert!(ids.map(|subject| &subject.id).eq(["0", "1", "2", "4", "5", "6"]));
    assert_eq!((second.total_count, &*second.next_page_token), (4, ""));

    gallery.create_collection("staff", CollectionSettings::default()).await.unwrap();
    for token in [&first.next_page_token, "nonsense", "é-"] {
        let page = gallery.list_subjects("staff", &ALL_SUBJECTS, token, 3).await;
        assert!(matches!(page, Err(Error::InvalidPageToken)));
    }
}

async fn new_space_is_searchable_only_after_reembedding(database: TestDatabase) {
    let gallery = database.open().await;
    enroll_range(&gallery, DEFAULT_COLLECTION, 0..5).await;
    gallery.close().await;
    let embed = |crop: &[u8]| generate_photo(1000 + crop.len() as u64).template;
    let find_best_id = |gallery: &Gallery, probe| {
        let candidates =
            gallery.get_view(DEFAULT_COLLECTION).unwrap().search_top_k(&probe, 1).visible;
        assert!(candidates[0].score > 0.999);
        candidates[0].subject_id.clone()
    };

    for missing_count in [5, 3, 1] {
        let gallery = database.try_open("b").await.unwrap();
        assert_eq!(gallery.count_photos_without_template(), missing_count);
        assert_eq!(gallery.list_collections().unwrap()[0].photo_count, 5);
        assert!(matches!(gallery.get_view(DEFAULT_COLLECTION), Err(Error::TemplatesMissing)));
        let crops = gallery.list_photos_without_template(2).await.unwrap();
        let templates = crops.iter().map(|(key, crop)| (*key, embed(crop), None));
        gallery.add_templates(templates.collect()).await.unwrap();
        if missing_count == 1 {
            assert_eq!(find_best_id(&gallery, embed(&generate_photo(2).crop)), "2");
        }
        gallery.close().await;
    }
    assert_eq!(find_best_id(&database.open().await, generate_photo(2).template), "2");
}

async fn subjects_are_filtered_by_id_substring(database: TestDatabase) {
    let gallery = database.open().await;
    enroll_range(&gallery, DEFAULT_COLLECTION, 0..40).await;
    let emile =
        build_enrollment(&gallery, DEFAULT_COLLECTION, "Émile 100%", vec![generate_photo(1)]);
    gallery.enroll(emile).await.unwrap();
    let find = async |text: &str, token: &str| {
        let filter = SubjectFilter { id_contains: text.into(), group: None };
        let page = gallery.list_subjects(DEFAULT_COLLECTION, &filter, token, 3).await.unwrap();
        assert!(page.subjects.iter().all(|subject| subject.photos.len() == 1));
        let ids: Vec<_> = page.subjects.into_iter().map(|subject| subject.id).collect();
        (ids.join(","), page.total_count, page.next_page_token)
    };
    let (ids, total, token) = find("0", "").await;
    assert_eq!((&*ids, total), ("0,10,20", 5));
    assert_eq!(find("0", &token).await, ("30,Émile 100%".into(), 5, String::new()));
    for text in ["éMI", "%"] {
        assert_eq!(find(text, "").await.0, "Émile 100%");
    }
    assert_eq!(find("_", "").await, (String::new(), 0, String::new()));
}

async fn auxiliary_templates_are_returned_for_shortlist_or_export(database: TestDatabase) {
    let gallery = database.open().await;
    let build_photo_with_auxiliary = |seed| NewPhoto {
        auxiliary_template: Some(vec![seed as u8; 40_000]),
        ..generate_photo(seed)
    };
    for (id, photos) in [
        (
            "ann",
            vec![build_photo_with_auxiliary(3), generate_photo(1), build_photo_with_auxiliary(2)],
        ),
        ("bob", vec![build_photo_with_auxiliary(4)]),
    ] {
        gallery.enroll(build_enrollment(&gallery, DEFAULT_COLLECTION, id, photos)).await.unwrap();
    }
    let build_expected = |seed| {
        (
            generate_photo(seed).spectrum,
            build_photo_with_auxiliary(seed).auxiliary_template.unwrap(),
        )
    };
    let actual = gallery.get_auxiliary_templates(DEFAULT_COLLECTION, &["bob", "eve", "ann"]).await;
    assert!(
        actual.unwrap()
            == [vec![build_expected(4)], vec![], vec![build_expected(3), build_expected(2)]]
    );
    gallery.close().await;

    let gallery = database.try_open("b").await.unwrap();
    let crops = gallery.list_photos_without_template(9).await.unwrap();
    let templates = crops.iter().map(|(key, _)| (*key, generate_photo(7).template, Some(vec![7])));
    gallery.add_templates(templates.collect()).await.unwrap();
    let actual = gallery.get_auxiliary_templates(DEFAULT_COLLECTION, &["bob"]).await.unwrap();
    assert_eq!(actual, [[(generate_photo(4).spectrum, vec![7])]]);

    let export = gallery.export_subject(DEFAULT_COLLECTION, "bob").await.unwrap();
    assert_eq!(export.subject, gallery.get_subject(DEFAULT_COLLECTION, "bob").await.unwrap());
    assert_eq!(export.photos[0].crop, generate_photo(4).crop);
    let templates = export.photos[0].templates.iter().cloned();
    assert!(
        templates
            .map(|stored_template| (
                stored_template.space,
                stored_template.template,
                stored_template.auxiliary_template
            ))
            .eq([
                (
                    "a".into(),
                    generate_photo(4).template,
                    build_photo_with_auxiliary(4).auxiliary_template
                ),
                ("b".into(), generate_photo(7).template, Some(vec![7])),
            ])
    );
}
